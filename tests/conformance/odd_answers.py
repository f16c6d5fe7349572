"""Where opweave's answer to an odd feed is not its runtime's, and why. Each format's page tells users the same."""

from conformance.harness import Known

NAN, NOT_FINITE, EXTREME = "nan", "nan|infinite", "greatest|least"
ANY_INTEGER = "zero|negative|beyond|below|greatest|least"

# For each reason: the kinds of feed, and the operators.
_DIFFERENCES = {
    "NaN wins, or sorts last. The runtime drops it, or its answer depends on the order of comparisons.": [
        ("onnx", NAN, "ArgMax ArgMin GlobalMaxPool MaxPool MaxpoolWithMask Normalizer ReduceMin"),
        ("onnx", NOT_FINITE, "LSTM RNN"),
        ("tflite", NAN, "ARG_MAX ARG_MIN FAKE_QUANT MAX_POOL_2D MINIMUM REDUCE_MAX REDUCE_MIN STABLEHLO_MINIMUM"),
        ("tflite", NAN, "TOPK_V2 UNIQUE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN"),
        ("tensorflow", NAN, "AdjustContrast CTCGreedyDecoder CumulativeLogsumexp Mfcc NonMaxSuppressionV5 NthElement"),
        ("tensorflow", NAN, "SparseReduceMax SparseReduceMaxSparse TopKV2"),
        ("tensorflow", NOT_FINITE, "AdjustHue AdjustSaturation RGBToHSV"),
        ("jax", NAN, "select_and_gather_add"),
    ],
    "How far NaN and infinities spread, and which they become, depends on the order of the arithmetic.": [
        ("onnx", NOT_FINITE, "CDist DFT Det InstanceNormalization LRN STFT"),
        ("tflite", NOT_FINITE, "RESIZE_BILINEAR RFFT2D TRANSPOSE_CONV"),
        ("tensorflow", NOT_FINITE, "AudioSpectrogram BatchMatrixInverse CholeskyGrad MatrixInverse"),
        ("tensorflow", NOT_FINITE, "ResizeArea ScaleAndTranslate ScaleAndTranslateGrad"),
        ("jax", NOT_FINITE, "cholesky conv_general_dilated eig eigh lu qr"),
    ],
    "On CPUs without VNNI, ONNX Runtime saturates each pair of products of unsigned and signed bytes.": [
        ("onnx", "beyond|greatest", "MatMulInteger MatMulIntegerToFloat"),
    ],
    "LiteRT's clamp makes an infinity the largest float.": [
        ("tflite", "infinite", "ADD ADD_N AVERAGE_POOL_2D CONV_2D CONV_3D CONV_3D_TRANSPOSE FULLY_CONNECTED"),
        ("tflite", "infinite", "MAX_POOL_2D MUL SUB TRANSPOSE_CONV WHILE"),
    ],
    "No integer stands for it, as a quantised value, a zero point or a coordinate.": [
        ("onnx", NOT_FINITE, "CropAndResize DynamicQuantizeLSTM DynamicQuantizeLinear DynamicQuantizeMatMul"),
        ("onnx", NOT_FINITE, "GridSample"),
        ("tflite", NOT_FINITE, "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D NON_MAX_SUPPRESSION_V5"),
        ("tflite", "infinite", "QUANTIZE"),
        ("tensorflow", NOT_FINITE, "FakeQuantWithMinMaxVarsPerChannelGradient ImageProjectiveTransformV3 QuantizeV2"),
    ],
    "An integer overflows, or the runtime computes with a narrower type or a float.": [
        ("onnx", EXTREME, "DequantizeLinear Normalizer Pow ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum"),
        ("onnx", EXTREME, "ReduceSumSquare Shrink"),
        ("tflite", EXTREME, "BROADCAST_ARGS ONE_HOT POW STABLEHLO_SHIFT_LEFT"),
        ("tensorflow", EXTREME, "BroadcastArgs ConcatOffset DenseCountSparseOutput MatrixBandPart"),
        ("tensorflow", EXTREME, "SparseCountSparseOutput"),
    ],
    "The operator is defined only for sorted keys or indices, or a symmetric matrix, and these no longer are.": [
        ("jax", "zero", "eigh"),
        ("tflite", ANY_INTEGER, "HASHTABLE_LOOKUP"),
        ("tensorflow", f"infinite|{ANY_INTEGER}", "LowerBound UpperBound"),
        ("tensorflow", ANY_INTEGER, "SparseAdd SparseAddGrad SparseSparseMinimum"),
    ],
    "The runtime's result is uninitialised memory, in whole or in part.": [
        ("onnx", "zero", "WordConvEmbedding"),
        ("onnx", "empty", "DynamicQuantizeLSTM"),
        ("tflite", "negative|least", "STRIDED_SLICE"),
        ("tensorflow", "empty", "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 MatrixSolveLs"),
    ],
    "An empty result has the axes that it would have if it were not empty.": [
        ("onnx", "zero|negative|below|least", "Loop"),
        ("tensorflow", "zero", "RaggedFillEmptyRows"),
    ],
    "The argument is a pole of the function, or an infinity.": [
        ("tensorflow", "zero", "BesselY1"),
        ("tensorflow", "infinite", "Expint Polygamma"),
    ],
}
ENDLESS = Known("/(Loop|WHILE)/.*/greatest alone$", "It is asked for so many iterations that it needs a timeout.")
EXPLAINED = [
    Known(rf"^{source_format}/[^/]*/({'|'.join(operators.split())})/.*/({kinds})$", reason)
    for reason, rows in _DIFFERENCES.items()
    for source_format, kinds, operators in rows
]
