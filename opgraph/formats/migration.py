"""Reads the net of a version 1 checkpoint as its writer meant it.

A user's operator may have had a name that a built-in one has taken since. It moves to a namespace, so that the file
never runs ours in its place.
"""

from opgraph.schema import NetDef, registry

# Each without the suffix "Gradient".
_BUILT_IN_AT_VERSION_1 = """
    Abs Accuracy Acos Acosh Adagrad AdagradUpdate Adam AdamUpdate Add AffineChannel Allgather Allreduce And ArgMax
    ArgMin Asin Asinh Atan Atanh AveragePool AverageRows AveragedLoss BatchGather BatchMatMul BitwiseAnd BitwiseOr
    BitwiseXor Broadcast Cast Cbrt Ceil ChannelShuffle Clip ClipByGlobalNorm CommonCapacity Concat ConstantFill Conv
    ConvTranspose Copy Cos Cosh CosineSimilarity Crop CrossEntropy Cube Cumulative DetectionOutput Div DotProduct
    Dropout EQ ElementwiseLinear Elu Erf Exp Expand ExpandDims Expm1 FC FillLike Filter Flatten FlattenToVec Floor GE
    GRUUnit GT Gather GatherElements GatherND GatherRows GaussianFill Gelu GivenTensorFill GivenTensorInt64Fill
    GivenTensorIntFill Glu GroupNorm HardSigmoid InstanceNorm IsNaN Iter L1Distance LE LRN LSTMUnit LT LabelCrossEntropy
    LayerNorm LeakyRelu LearningRate LengthsMean LengthsSum Linear Log Log1p LogSoftmax Logit MSRAFill
    MarginRankingCriterion MatMul Max MaxPool Mean MergeRows Min Mish Mod MomentumSGDUpdate Mul NCHW2NHWC NE NHWC2NCHW
    Negative Normalize Not OneHot Or PRelu Pad PadImage Pow PriorBox RMSPropUpdate Range Reciprocal ReduceAlong
    ReduceBackMean ReduceBackSum ReduceFrontMean ReduceFrontSum ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin
    ReduceSum Relu ReluN Remainder Reorder Resample Reshape ResizeNearest RmsProp Round Rsqrt SGDUpdate Scale ScatterAdd
    ScatterAssign ScatterElements ScatterND ScatterWeightedSum Selu Shape Sigmoid SigmoidCrossEntropyWithLogits Sign
    Signbit Sin Sinh Slice Softmax SoftmaxWithLoss Softplus Softsign SparseAdagrad SparseAdagradUpdate SparseAdam
    SparseAdamUpdate SparseLengthsMean SparseLengthsMeanRows SparseLengthsSum SparseLengthsSumRows
    SparseLengthsWeightedSum SparseLengthsWeightedSumRows SparseMomentumSGDUpdate SparseRMSPropUpdate SparseSGDUpdate
    SpatialBN Split Sqr Sqrt SquaredL2Distance Squeeze Stop StridedSlice Sub Sum SumElements SumSqrElements Swish Tan
    Tanh ThresholdedRelu Tile TopK Transpose Triangle UniformFill UnsortedSegmentSum UpsampleBilinear WeightedSum Where
    XavierFill Xor
"""


def from_version_1(net: NetDef) -> NetDef:
    ops = tuple(op.model_copy(update={"type": _present_name(op.type)}) for op in net.ops)
    return net.model_copy(update={"ops": ops, "init": net.init and from_version_1(net.init)})


def _present_name(name: str) -> str:
    forward = name
    while forward.endswith("Gradient"):
        forward = forward.removesuffix("Gradient")
    is_taken = forward in registry and registry[forward].family and forward not in _BUILT_IN_AT_VERSION_1.split()
    return f"user.{name}" if is_taken else name
