"""The fields of Caffe's files, and of its forks'. Where forks disagree on a number, ours is 10000 or more."""

import re

from opgraph.formats import protos

# In the order of their numbers. Without underscores and case, all but SOFTMAX_LOSS are today's names.
V1_TYPES = """
    NONE ACCURACY BNLL CONCAT CONVOLUTION DATA DROPOUT EUCLIDEAN_LOSS FLATTEN HDF5_DATA HDF5_OUTPUT IM2COL IMAGE_DATA
    INFOGAIN_LOSS INNER_PRODUCT LRN MULTINOMIAL_LOGISTIC_LOSS POOLING RELU SIGMOID SOFTMAX SOFTMAX_LOSS SPLIT TANH
    WINDOW_DATA ELTWISE POWER SIGMOID_CROSS_ENTROPY_LOSS HINGE_LOSS MEMORY_DATA ARGMAX THRESHOLD DUMMY_DATA SLICE MVN
    ABSVAL SILENCE CONTRASTIVE_LOSS EXP DECONVOLUTION
"""

_ENUMS = {
    "Phase": ["TRAIN", "TEST"],
    "Engine": ["DEFAULT", "CAFFE", "CUDNN", "MKL2017", "MKLDNN", "LIBDNN", "INTEL_SPATIAL", "FFT", "DEPTHWISE"],
    "RawType": ["DOUBLE", "FLOAT", "FLOAT16", "INT", "UINT"],
    "VarianceNorm": ["FAN_IN", "FAN_OUT", "AVERAGE"],
    "ShareMode": ["STRICT", "PERMISSIVE"],
    "Normalization": ["FULL", "VALID", "BATCH_SIZE", "NONE"],
    "EltwiseOp": ["PROD", "SUM", "MAX"],
    "HingeNorm": ["NONE", "L1", "L2"],
    "NormRegion": ["ACROSS_CHANNELS", "WITHIN_CHANNEL"],
    "PoolMethod": ["MAX", "AVE", "STOCHASTIC"],
    "RoundMode": ["CEIL", "FLOOR"],
    "ReductionOp": ["NONE", "SUM", "ASUM", "SUMSQ", "MEAN"],
    "CodeType": ["NONE", "CORNER", "CENTER_SIZE", "CORNER_SIZE"],
    "BNMode": ["LEARN", "INFERENCE"],
    "V1Type": V1_TYPES.split(),
}

_MESSAGES = {
    "Ignored": "",
    "Net": """1 name string, 2 layers V1Layer[], 3 input string[], 4 input_dim int32[], 5 force_backward bool,
        6 state State, 7 debug_info bool, 8 input_shape Shape[], 100 layer Layer[]""",
    # Forks give one number to different fields, so a weights file is read for its names and blobs alone.
    "Weights": "2 layers V1Weights[], 100 layer LayerWeights[]",
    "LayerWeights": "1 name string, 7 blobs Blob[]",
    "V1Weights": "1 layer V0Weights, 4 name string, 6 blobs Blob[]",
    "V0Weights": "1 name string, 50 blobs Blob[]",
    # The same, to get the settings of a fork's layer as bytes.
    "UnnumberedNet": "100 layer UnnumberedLayer[]",
    "UnnumberedLayer": """1 name string, 2 type string, 3 bottom string[], 4 top string[], 5 loss_weight float[],
        6 param Ignored[], 7 blobs Ignored[], 8 include Ignored[], 9 exclude Ignored[], 10 phase Phase,
        11 propagate_down bool[]""",
    "State": "1 phase Phase=TEST, 2 level int32, 3 stage string[]",
    "Rule": "1 phase Phase, 2 min_level int32, 3 max_level int32, 4 stage string[], 5 not_stage string[]",
    "Shape": "1 dim int64[]",
    "Blob": """1 num int32, 2 channels int32, 3 height int32, 4 width int32, 5 data float[], 6 diff float[],
        7 shape Shape, 8 double_data double[], 9 double_diff double[], 10 raw_data_type RawType,
        11 raw_diff_type RawType, 12 raw_data bytes, 13 raw_diff bytes""",
    "Filler": """1 type string=constant, 2 value float, 3 min float, 4 max float=1, 5 mean float, 6 std float=1,
        7 sparse int32=-1, 8 variance_norm VarianceNorm""",
    "ParamSpec": "1 name string, 2 share_mode ShareMode, 3 lr_mult float=1, 4 decay_mult float=1",
    "Layer": """1 name string, 2 type string, 3 bottom string[], 4 top string[], 5 loss_weight float[],
        6 param ParamSpec[], 7 blobs Blob[], 8 include Rule[], 9 exclude Rule[], 10 phase Phase,
        11 propagate_down bool[], 100 transform_param Transform, 101 loss_param Loss, 102 accuracy_param Accuracy,
        103 argmax_param ArgMax, 104 concat_param Concat, 105 contrastive_loss_param Contrastive,
        106 convolution_param Convolution, 107 data_param Data, 108 dropout_param Dropout,
        109 dummy_data_param DummyData, 110 eltwise_param Eltwise, 111 exp_param Exp, 112 hdf5_data_param Ignored,
        113 hdf5_output_param Ignored, 114 hinge_loss_param Hinge, 115 image_data_param ImageData,
        116 infogain_loss_param Infogain, 117 inner_product_param InnerProduct, 118 lrn_param LRN,
        119 memory_data_param MemoryData, 120 mvn_param MVN, 121 pooling_param Pooling, 122 power_param Power,
        123 relu_param ReLU, 124 sigmoid_param EngineOnly, 125 softmax_param Softmax, 126 slice_param Slice,
        127 tanh_param EngineOnly, 128 threshold_param Threshold, 129 window_data_param Data, 131 prelu_param PReLU,
        132 spp_param SPP, 133 reshape_param Reshape, 134 log_param Exp, 135 flatten_param Flatten,
        136 reduction_param Reduction, 137 embed_param Embed, 138 tile_param Tile, 139 batch_norm_param BatchNorm,
        140 elu_param ELU, 141 bias_param Bias, 142 scale_param Scale, 143 input_param Input, 144 crop_param Crop,
        145 parameter_param Parameter, 147 swish_param Swish, 148 clip_param Clip, 202 permute_param Permute,
        203 prior_box_param PriorBox, 204 detection_output_param DetectionOutput, 206 norm_param Normalize,
        10000 bn_param BN, 10001 interp_param Interp, 10002 roi_pooling_param ROIPooling,
        10003 shuffle_channel_param ShuffleChannel, 10004 upsample_param Upsample,
        130 python_param Ignored, 146 recurrent_param Recurrent, 200 annotated_data_param Ignored,
        201 multibox_loss_param Ignored, 205 detection_evaluate_param Ignored, 207 video_data_param Ignored""",
    "V1Layer": """1 layer V0Layer, 2 bottom string[], 3 top string[], 4 name string, 5 type V1Type, 6 blobs Blob[],
        7 blobs_lr float[], 8 weight_decay float[], 9 concat_param Concat, 10 convolution_param Convolution,
        11 data_param Data, 12 dropout_param Dropout, 13 hdf5_data_param Ignored, 14 hdf5_output_param Ignored,
        15 image_data_param ImageData, 16 infogain_loss_param Infogain, 17 inner_product_param InnerProduct,
        18 lrn_param LRN, 19 pooling_param Pooling, 20 window_data_param Data, 21 power_param Power,
        22 memory_data_param MemoryData, 23 argmax_param ArgMax, 24 eltwise_param Eltwise,
        25 threshold_param Threshold, 26 dummy_data_param DummyData, 27 accuracy_param Accuracy,
        29 hinge_loss_param Hinge, 30 relu_param ReLU, 31 slice_param Slice, 32 include Rule[], 33 exclude Rule[],
        34 mvn_param MVN, 35 loss_weight float[], 36 transform_param Transform, 37 tanh_param EngineOnly,
        38 sigmoid_param EngineOnly, 39 softmax_param Softmax, 40 contrastive_loss_param Contrastive,
        41 exp_param Exp, 42 loss_param Loss, 1001 param string[], 1002 blob_share_mode ShareMode[]""",
    "V0Layer": """1 name string, 2 type string, 3 num_output uint32, 4 biasterm bool=true, 5 weight_filler Filler,
        6 bias_filler Filler, 7 pad uint32, 8 kernelsize uint32, 9 group uint32=1, 10 stride uint32=1,
        11 pool PoolMethod, 12 dropout_ratio float=0.5, 13 local_size uint32=5, 14 alpha float=1, 15 beta float=0.75,
        16 source string, 20 cropsize uint32, 22 k float=1, 50 blobs Blob[], 51 blobs_lr float[],
        52 weight_decay float[], 65 concat_dim uint32=1, 1001 hdf5_output_param Ignored""",
    # Of the layers that read data, only what tells the data's shape.
    "Transform": "3 crop_size uint32, 6 force_color bool, 7 force_gray bool",
    "Data": "5 crop_size uint32",
    "ImageData": "5 crop_size uint32, 9 new_height uint32, 10 new_width uint32, 11 is_color bool=true",
    "MemoryData": "1 batch_size uint32, 2 channels uint32, 3 height uint32, 4 width uint32",
    "DummyData": """1 data_filler Filler[], 2 num uint32[], 3 channels uint32[], 4 height uint32[], 5 width uint32[],
        6 shape Shape[]""",
    "Input": "1 shape Shape[]",
    "Accuracy": "1 top_k uint32=1, 2 axis int32=1, 3 ignore_label int32",
    "ArgMax": "1 out_max_val bool, 2 top_k uint32=1, 3 axis int32",
    "BatchNorm": """1 use_global_stats bool, 2 moving_average_fraction float=0.999, 3 eps float=1e-5,
        10000 engine Engine, 10001 scale_bias bool""",
    "Bias": "1 axis int32=1, 2 num_axes int32=1, 3 filler Filler",
    "Clip": "1 min float, 2 max float",
    "Concat": "1 concat_dim uint32=1, 2 axis int32=1",
    "Contrastive": "1 margin float=1, 2 legacy_version bool",
    "Convolution": """1 num_output uint32, 2 bias_term bool=true, 3 pad uint32[], 4 kernel_size uint32[],
        5 group uint32=1, 6 stride uint32[], 7 weight_filler Filler, 8 bias_filler Filler, 9 pad_h uint32,
        10 pad_w uint32, 11 kernel_h uint32, 12 kernel_w uint32, 13 stride_h uint32, 14 stride_w uint32,
        15 engine Engine, 16 axis int32=1, 17 force_nd_im2col bool, 18 dilation uint32[]""",
    "Crop": "1 axis int32=2, 2 offset uint32[]",
    "Dropout": "1 dropout_ratio float=0.5, 10000 scale_train bool=true",
    "ELU": "1 alpha float=1",
    "Eltwise": "1 operation EltwiseOp=SUM, 2 coeff float[], 3 stable_prod_grad bool",
    "Embed": """1 num_output uint32, 2 input_dim uint32, 3 bias_term bool=true, 4 weight_filler Filler,
        5 bias_filler Filler""",
    "EngineOnly": "1 engine Engine",
    "Exp": "1 base float=-1, 2 scale float=1, 3 shift float",
    "Flatten": "1 axis int32=1, 2 end_axis int32=-1",
    "Hinge": "1 norm HingeNorm=L1",
    "Infogain": "1 source string, 2 axis int32=1",
    "InnerProduct": """1 num_output uint32, 2 bias_term bool=true, 3 weight_filler Filler, 4 bias_filler Filler,
        5 axis int32=1, 6 transpose bool""",
    "LRN": """1 local_size uint32=5, 2 alpha float=1, 3 beta float=0.75, 4 norm_region NormRegion, 5 k float=1,
        6 engine Engine""",
    "Loss": "1 ignore_label int32, 2 normalize bool, 3 normalization Normalization=VALID",
    "MVN": "1 normalize_variance bool=true, 2 across_channels bool, 3 eps float=1e-9",
    "PReLU": "1 filler Filler, 2 channel_shared bool",
    "Parameter": "1 shape Shape",
    "Pooling": """1 pool PoolMethod, 2 kernel_size uint32, 3 stride uint32=1, 4 pad uint32, 5 kernel_h uint32,
        6 kernel_w uint32, 7 stride_h uint32, 8 stride_w uint32, 9 pad_h uint32, 10 pad_w uint32, 11 engine Engine,
        12 global_pooling bool, 13 round_mode RoundMode, 10000 ceil_mode bool=true""",
    "Power": "1 power float=1, 2 scale float=1, 3 shift float",
    "ReLU": "1 negative_slope float, 2 engine Engine",
    "Recurrent": """1 num_output uint32, 2 weight_filler Filler, 3 bias_filler Filler, 4 debug_info bool,
        5 expose_hidden bool""",
    "Reduction": "1 operation ReductionOp=SUM, 2 axis int32, 3 coeff float=1",
    "Reshape": "1 shape Shape, 2 axis int32, 3 num_axes int32=-1",
    "SPP": "1 pyramid_height uint32, 2 pool PoolMethod, 6 engine Engine",
    "Scale": "1 axis int32=1, 2 num_axes int32=1, 3 filler Filler, 4 bias_term bool, 5 bias_filler Filler",
    "Slice": "1 slice_dim uint32=1, 2 slice_point uint32[], 3 axis int32=1",
    "Softmax": "1 engine Engine, 2 axis int32=1",
    "Swish": "1 beta float=1",
    "Threshold": "1 threshold float",
    "Tile": "1 axis int32=1, 2 tiles int32",
    "BN": """1 slope_filler Filler, 2 bias_filler Filler, 3 momentum float=0.9, 4 eps float=1e-5, 5 frozen bool,
        6 engine Engine, 10000 scale_filler Filler, 10001 shift_filler Filler, 10002 bn_mode BNMode""",
    "SegNetBN": "1 scale_filler Filler, 2 shift_filler Filler, 3 bn_mode BNMode",
    "Interp": """1 height int32, 2 width int32, 3 zoom_factor int32=1, 4 shrink_factor int32=1, 5 pad_beg int32,
        6 pad_end int32""",
    "ROIPooling": "1 pooled_h uint32, 2 pooled_w uint32, 3 spatial_scale float=1",
    "ShuffleChannel": "1 group uint32=1",
    "Upsample": """1 scale uint32=2, 2 scale_h uint32, 3 scale_w uint32, 4 pad_out_h bool, 5 pad_out_w bool,
        6 upsample_h uint32, 7 upsample_w uint32""",
    "Permute": "1 order uint32[]",
    "Normalize": "1 across_spatial bool=true, 2 scale_filler Filler, 3 channel_shared bool=true, 4 eps float=1e-10",
    "PriorBox": """1 min_size float[], 2 max_size float[], 3 aspect_ratio float[], 4 flip bool=true, 5 clip bool,
        6 variance float[], 7 img_size uint32, 8 img_h uint32, 9 img_w uint32, 10 step float, 11 step_h float,
        12 step_w float, 13 offset float=0.5""",
    "Suppression": "1 nms_threshold float=0.3, 2 top_k int32=-1, 3 eta float=1",
    "DetectionOutput": """1 num_classes uint32, 2 share_location bool=true, 3 background_label_id int32,
        4 nms_param Suppression, 5 save_output_param Ignored, 6 code_type CodeType=CORNER, 7 keep_top_k int32=-1,
        8 variance_encoded_in_target bool, 9 confidence_threshold float, 10 visualize bool,
        11 visualize_threshold float, 12 save_file string, 10000 clip bool, 10001 normalized_bbox bool=true""",
}

_CLASSES = protos.message_classes("Caffe", _MESSAGES, _ENUMS)
NetMessage, LayerMessage, BlobMessage = _CLASSES["Net"], _CLASSES["Layer"], _CLASSES["Blob"]
WeightsMessage, Filler, ParamSpec = _CLASSES["Weights"], _CLASSES["Filler"], _CLASSES["ParamSpec"]
UnnumberedNet, SegNetBN = _CLASSES["UnnumberedNet"], _CLASSES["SegNetBN"]

DATA_SETTINGS = ("transform_param", "data_param", "image_data_param", "window_data_param")
"""Only layers that read data apply these, so other layers may have anything in them."""
TUNING_FIELD = re.compile(
    r"(.+\.)?(engine|debug|mem_param|compile_net_state|conv_algos_override|cudnn_convolution_algo_seeker"
    r"|(default_)?((for|back)ward_(type|math)|cudnn_math_override))"
)
"""What Intel's, NVIDIA's and other forks add to say how a result is computed."""
