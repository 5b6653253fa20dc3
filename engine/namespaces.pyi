# Written by tests/support/regenerate.py from the declarations. Do not edit.
# ruff: noqa: E501
# fmt: off

from collections.abc import Sequence
from typing import Literal, SupportsFloat, SupportsIndex, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from twinvm.ir import types
from twinvm.ir.builder.expressions import Expr, ExprLike
from twinvm.ir.builder.operators import OperatorName
from twinvm.ir.builder.types import TypeLike
from twinvm.ir.dims import DimExpr
from twinvm.ir.dtypes import Array
from twinvm.ir.types import AdtType

_T = TypeVar("_T")
_Several: TypeAlias = _T | Sequence[_T] | Array

class TensorType(types.TensorType):
    """A size is an integer, `None` for `?`, a name, or arithmetic on `tw.dim(name)`."""
    def __init__(self, shape: Sequence[int | str | DimExpr | None], dtype: DTypeLike) -> None: ...

class _Custom:
    """A family of users' operators, such as `my` in `tw.op.my.swish`."""
    def __getattr__(self, name: str) -> OperatorName: ...

class _OpDynImage:
    def resize2d(self, x: ExprLike, sizes: ExprLike, region: ExprLike | None = None, size: _Several[SupportsIndex] | None = None, roi: _Several[SupportsFloat] | None = None, layout: str = 'NCHW', method: Literal['nearest_neighbor', 'linear', 'cubic'] = 'linear', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel', rounding_method: Literal['', 'round', 'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'round', cubic_alpha: SupportsFloat = -0.5, cubic_exclude: bool = False, extrapolation_value: SupportsFloat = 0.0, out_dtype: DTypeLike | None = None) -> Expr:
        '`image.resize2d` to the height and width in `sizes`, with `region` for its `roi`.'

class _OpDynNn:
    def pad(self, x: ExprLike, widths: ExprLike, pad_value: ExprLike | None = None, pad_mode: Literal['constant', 'edge', 'reflect', 'symmetric', 'wrap'] = 'constant') -> Expr:
        '`nn.pad` by `widths`, which has a row of two for each axis.'
    def upsampling(self, x: ExprLike, taller: ExprLike, wider: ExprLike, scale_h: SupportsFloat = 1.0, scale_w: SupportsFloat = 1.0, layout: str = 'NCHW', method: Literal['nearest_neighbor', 'linear', 'bilinear', 'trilinear', 'cubic', 'bicubic'] = 'nearest_neighbor', align_corners: bool = False) -> Expr:
        '`nn.upsampling` by two scalars.'
    def upsampling3d(self, x: ExprLike, deeper: ExprLike, taller: ExprLike, wider: ExprLike, scale_d: SupportsFloat = 1.0, scale_h: SupportsFloat = 1.0, scale_w: SupportsFloat = 1.0, layout: str = 'NCDHW', method: Literal['nearest_neighbor', 'linear', 'bilinear', 'trilinear', 'cubic', 'bicubic'] = 'nearest_neighbor', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel') -> Expr:
        '`nn.upsampling3d` by three scalars.'

class _OpDynRandom:
    def bits(self, key: ExprLike, sizes: ExprLike, dtype: DTypeLike = 'uint32') -> Expr:
        '`random.bits` in the shape `sizes`.'
    def normal(self, key: ExprLike, sizes: ExprLike, dtype: DTypeLike = 'float32') -> Expr:
        '`random.normal` in the shape `sizes`.'
    def randint(self, key: ExprLike, low: ExprLike, high: ExprLike, sizes: ExprLike) -> Expr:
        '`random.randint` in the shape `sizes`.'
    def uniform(self, key: ExprLike, sizes: ExprLike, dtype: DTypeLike = 'float32', minval: SupportsFloat = 0.0, maxval: SupportsFloat = 1.0) -> Expr:
        '`random.uniform` in the shape `sizes`.'

class _OpDyn:
    def broadcast_to(self, x: ExprLike, sizes: ExprLike, shape: _Several[SupportsIndex] | None = None, dtype: DTypeLike | None = None) -> Expr:
        '`broadcast_to` the shape `sizes`.'
    def expand_dims(self, x: ExprLike, axis: ExprLike, num_newaxis: SupportsIndex = 1) -> Expr:
        '`expand_dims` at a scalar `axis`.'
    def eye(self, rows: ExprLike, m: SupportsIndex | DimExpr | None = None, k: SupportsIndex = 0, dtype: DTypeLike = 'float32') -> Expr:
        '`eye` with that many `rows`.'
    def full(self, value: ExprLike, sizes: ExprLike, shape: _Several[SupportsIndex] | None = None, dtype: DTypeLike | None = None) -> Expr:
        '`full` in the shape `sizes`.'
    image: _OpDynImage
    def linspace(self, start: ExprLike, stop: ExprLike, count: ExprLike, endpoint: bool = True) -> Expr:
        '`linspace` of `count` values.'
    nn: _OpDynNn
    def one_hot(self, indices: ExprLike, on_value: ExprLike, off_value: ExprLike, size: ExprLike, depth: SupportsIndex | None = None, axis: SupportsIndex = -1, dtype: DTypeLike | None = None) -> Expr:
        '`one_hot` to the depth `size`.'
    def ones(self, sizes: ExprLike, shape: _Several[SupportsIndex] | None = None, dtype: DTypeLike = 'float32') -> Expr:
        '`ones` in the shape `sizes`.'
    random: _OpDynRandom
    def reshape(self, x: ExprLike, sizes: ExprLike, newshape: _Several[SupportsIndex] | None = None, allowzero: bool = False) -> Expr:
        '`reshape`, where of the special entries only 0 and -1 are allowed.'
    def sparse_to_dense(self, indices: ExprLike, values: ExprLike, default_value: ExprLike, sizes: ExprLike) -> Expr:
        '`sparse_to_dense` in the shape `sizes`.'
    def squeeze(self, x: ExprLike, axes: ExprLike, axis: _Several[SupportsIndex] | None = None) -> Expr:
        '`squeeze` the axes in the vector `axes`.'
    def strided_slice(self, x: ExprLike, starts: ExprLike, stops: ExprLike, steps: ExprLike, begin: _Several[SupportsIndex] | None = None, end: _Several[SupportsIndex] | None = None, strides: _Several[SupportsIndex] | None = None, axes: _Several[SupportsIndex] | None = None, slice_mode: Literal['end', 'size'] = 'end') -> Expr:
        '`strided_slice` by three vectors of one length.'
    def tile(self, x: ExprLike, counts: ExprLike, reps: _Several[SupportsIndex] | None = None) -> Expr:
        '`tile` by `counts`.'
    def topk(self, x: ExprLike, count: ExprLike, k: SupportsIndex | None = None, axis: SupportsIndex = -1, ret_type: Literal['both', 'values', 'indices'] = 'both', is_ascend: bool = False, dtype: DTypeLike | None = 'int32') -> Expr:
        '`topk` for a scalar `count`.'
    def zeros(self, sizes: ExprLike, shape: _Several[SupportsIndex] | None = None, dtype: DTypeLike = 'float32') -> Expr:
        '`zeros` in the shape `sizes`.'

class _OpImage:
    def affine_grid(self, theta: ExprLike, target_shape: _Several[SupportsIndex | DimExpr], align_corners: bool = True) -> Expr:
        'The grid for `image.grid_sample` that applies `theta`, of (batch, 2, 3) or (batch, 3, 4).'
    def crop_and_resize(self, x: ExprLike, boxes: ExprLike, box_indices: ExprLike, crop_size: _Several[SupportsIndex | DimExpr], layout: Literal['NCHW', 'NHWC'] = 'NCHW', method: Literal['bilinear', 'nearest_neighbor'] = 'bilinear', extrapolation_value: SupportsFloat = 0.0, out_dtype: DTypeLike | None = None) -> Expr:
        'Each box of the image at its index, resized. Integer results truncate.'
    def dilation2d(self, x: ExprLike, weights: ExprLike, strides: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), dilations: _Several[SupportsIndex] = (1, 1), data_layout: str = 'NCHW', kernel_layout: str = 'IHW', out_dtype: DTypeLike | None = None) -> Expr:
        "The maximum of each window plus its channel's `weights`. The padding is 0, as in TVM."
    def grid_sample(self, x: ExprLike, grid: ExprLike, method: Literal['nearest', 'bilinear', 'bicubic'] = 'bilinear', layout: Literal['NCHW', 'NCDHW'] = 'NCHW', padding_mode: Literal['zeros', 'border', 'reflection'] = 'zeros', align_corners: bool = True) -> Expr:
        "`x` at the places in `grid`, which is (batch, coordinates, ...) with the width's first."
    def resize1d(self, x: ExprLike, size: _Several[SupportsIndex | DimExpr], roi: _Several[SupportsFloat] | None = None, layout: str = 'NCW', method: Literal['nearest_neighbor', 'linear', 'cubic'] = 'linear', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel', rounding_method: Literal['', 'round', 'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'round', cubic_alpha: SupportsFloat = -0.5, cubic_exclude: bool = False, extrapolation_value: SupportsFloat = 0.0, out_dtype: DTypeLike | None = None) -> Expr:
        'Resample to the spatial shape `size`. Integer results truncate.'
    def resize2d(self, x: ExprLike, size: _Several[SupportsIndex | DimExpr], roi: _Several[SupportsFloat] | None = None, layout: str = 'NCHW', method: Literal['nearest_neighbor', 'linear', 'cubic'] = 'linear', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel', rounding_method: Literal['', 'round', 'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'round', cubic_alpha: SupportsFloat = -0.5, cubic_exclude: bool = False, extrapolation_value: SupportsFloat = 0.0, out_dtype: DTypeLike | None = None) -> Expr:
        'Resample to the spatial shape `size`. Integer results truncate.'
    def resize3d(self, x: ExprLike, size: _Several[SupportsIndex | DimExpr], roi: _Several[SupportsFloat] | None = None, layout: str = 'NCDHW', method: Literal['nearest_neighbor', 'linear', 'cubic'] = 'linear', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel', rounding_method: Literal['', 'round', 'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'round', cubic_alpha: SupportsFloat = -0.5, cubic_exclude: bool = False, extrapolation_value: SupportsFloat = 0.0, out_dtype: DTypeLike | None = None) -> Expr:
        'Resample to the spatial shape `size`. Integer results truncate.'

class _OpNn:
    def adaptive_avg_pool1d(self, x: ExprLike, output_size: _Several[SupportsIndex | DimExpr] | None = None, layout: str = 'NCW', out_layout: str = '') -> Expr:
        'Position i is the average from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.'
    def adaptive_avg_pool2d(self, x: ExprLike, output_size: _Several[SupportsIndex | DimExpr] | None = None, layout: str = 'NCHW', out_layout: str = '') -> Expr:
        'Position i is the average from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.'
    def adaptive_avg_pool3d(self, x: ExprLike, output_size: _Several[SupportsIndex | DimExpr] | None = None, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
        'Position i is the average from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.'
    def adaptive_max_pool1d(self, x: ExprLike, output_size: _Several[SupportsIndex | DimExpr] | None = None, layout: str = 'NCW', out_layout: str = '') -> Expr:
        'Position i is the maximum from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.'
    def adaptive_max_pool2d(self, x: ExprLike, output_size: _Several[SupportsIndex | DimExpr] | None = None, layout: str = 'NCHW', out_layout: str = '') -> Expr:
        'Position i is the maximum from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.'
    def adaptive_max_pool3d(self, x: ExprLike, output_size: _Several[SupportsIndex | DimExpr] | None = None, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
        'Position i is the maximum from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.'
    def avg_pool1d(self, x: ExprLike, pool_size: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex] = (1,), dilation: _Several[SupportsIndex] = (1,), padding: _Several[SupportsIndex | DimExpr] = (0,), layout: str = 'NCW', out_layout: str = '', ceil_mode: bool = False, count_include_pad: bool = False) -> Expr:
        'The average of each window. Integers do not overflow, and truncate toward zero.'
    def avg_pool2d(self, x: ExprLike, pool_size: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex] = (1, 1), dilation: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), layout: str = 'NCHW', out_layout: str = '', ceil_mode: bool = False, count_include_pad: bool = False) -> Expr:
        'The average of each window. Integers do not overflow, and truncate toward zero.'
    def avg_pool3d(self, x: ExprLike, pool_size: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex] = (1, 1, 1), dilation: _Several[SupportsIndex] = (1, 1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0, 0), layout: str = 'NCDHW', out_layout: str = '', ceil_mode: bool = False, count_include_pad: bool = False) -> Expr:
        'The average of each window. Integers do not overflow, and truncate toward zero.'
    def batch_flatten(self, x: ExprLike) -> Expr:
        'Merge every axis after the first.'
    def batch_matmul(self, a: ExprLike, b: ExprLike, out_dtype: DTypeLike | None = None, transpose_a: bool = False, transpose_b: bool = False) -> Expr:
        '`nn.matmul` on two stacks of matrices. A stack of one is repeated.'
    def batch_norm(self, x: ExprLike, gamma: ExprLike, beta: ExprLike, mean: ExprLike, variance: ExprLike, axis: SupportsIndex = 1, epsilon: SupportsFloat = 1e-05, center: bool = True, scale: bool = True) -> Expr:
        '`fma(x, s, fma(-mean, s, beta))`, where `s` is `gamma / sqrt(variance + epsilon)`.'
    def batch_to_space_nd(self, x: ExprLike, block_shape: _Several[SupportsIndex], crops: _Several[_Several[SupportsIndex | DimExpr]]) -> Expr:
        'Interleave batches into blocks, then crop: the inverse of `nn.space_to_batch_nd`.'
    def bias_add(self, x: ExprLike, bias: ExprLike, axis: SupportsIndex = 1) -> Expr:
        'Add the vector `bias` along `axis`.'
    def conv1d(self, x: ExprLike, weights: ExprLike, strides: _Several[SupportsIndex] = (1,), padding: _Several[SupportsIndex | DimExpr] = (0,), dilation: _Several[SupportsIndex] = (1,), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCW', kernel_layout: str = 'OIW', out_layout: str = '', out_dtype: DTypeLike | None = None) -> Expr:
        'Cross-correlate `x` with `weights`.'
    def conv1d_transpose(self, x: ExprLike, weights: ExprLike, strides: _Several[SupportsIndex] = (1,), padding: _Several[SupportsIndex | DimExpr] = (0,), output_padding: _Several[SupportsIndex | DimExpr] = (0,), dilation: _Several[SupportsIndex] = (1,), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCW', kernel_layout: str = 'IOW', out_layout: str = '', out_dtype: DTypeLike | None = None) -> Expr:
        'The transpose of a convolution: each element of `x` spreads over a window.'
    def conv2d(self, x: ExprLike, weights: ExprLike, strides: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), dilation: _Several[SupportsIndex] = (1, 1), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'OIHW', out_layout: str = '', out_dtype: DTypeLike | None = None) -> Expr:
        'Cross-correlate `x` with `weights`.'
    def conv2d_transpose(self, x: ExprLike, weights: ExprLike, strides: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), output_padding: _Several[SupportsIndex | DimExpr] = (0, 0), dilation: _Several[SupportsIndex] = (1, 1), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'IOHW', out_layout: str = '', out_dtype: DTypeLike | None = None) -> Expr:
        'The transpose of a convolution: each element of `x` spreads over a window.'
    def conv3d(self, x: ExprLike, weights: ExprLike, strides: _Several[SupportsIndex] = (1, 1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0, 0), dilation: _Several[SupportsIndex] = (1, 1, 1), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCDHW', kernel_layout: str = 'OIDHW', out_layout: str = '', out_dtype: DTypeLike | None = None) -> Expr:
        'Cross-correlate `x` with `weights`.'
    def conv3d_transpose(self, x: ExprLike, weights: ExprLike, strides: _Several[SupportsIndex] = (1, 1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0, 0), output_padding: _Several[SupportsIndex | DimExpr] = (0, 0, 0), dilation: _Several[SupportsIndex] = (1, 1, 1), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCDHW', kernel_layout: str = 'IODHW', out_layout: str = '', out_dtype: DTypeLike | None = None) -> Expr:
        'The transpose of a convolution: each element of `x` spreads over a window.'
    def cross_entropy(self, probabilities: ExprLike, targets: ExprLike) -> Expr:
        '`-sum(log(probabilities) * targets) / rows`, of two matrices.'
    def cross_entropy_with_logits(self, logits: ExprLike, targets: ExprLike) -> Expr:
        '`-sum(logits * targets) / rows`, of two matrices. The logits are log-probabilities.'
    def dense(self, x: ExprLike, weights: ExprLike, units: SupportsIndex | DimExpr | None = None, out_dtype: DTypeLike | None = None) -> Expr:
        '`x @ weights.T`, for `weights` of shape (units, inputs).'
    def depth_to_space(self, x: ExprLike, block_size: SupportsIndex = 1, layout: Literal['NCHW', 'NHWC'] = 'NCHW', mode: Literal['DCR', 'CRD'] = 'DCR') -> Expr:
        'Spread channels over square blocks of pixels.'
    def dropout(self, x: ExprLike, rate: SupportsFloat = 0.5) -> Expr:
        '`x` and a mask of ones: at inference nothing is dropped, whatever the `rate`.'
    def elu(self, x: ExprLike, alpha: SupportsFloat = 1.0) -> Expr:
        '`x` where it is above 0, and `alpha * (exp(x) - 1)` elsewhere.'
    def gelu(self, x: ExprLike, approximate: Literal['none', 'tanh'] = 'none') -> Expr:
        '`x / 2 * (1 + erf(x / sqrt(2)))`.'
    def global_avg_pool1d(self, x: ExprLike, layout: str = 'NCW', out_layout: str = '') -> Expr:
        'The average over the spatial axes, which stay, with size 1.'
    def global_avg_pool2d(self, x: ExprLike, layout: str = 'NCHW', out_layout: str = '') -> Expr:
        'The average over the spatial axes, which stay, with size 1.'
    def global_avg_pool3d(self, x: ExprLike, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
        'The average over the spatial axes, which stay, with size 1.'
    def global_max_pool1d(self, x: ExprLike, layout: str = 'NCW', out_layout: str = '') -> Expr:
        'The maximum over the spatial axes, which stay, with size 1.'
    def global_max_pool2d(self, x: ExprLike, layout: str = 'NCHW', out_layout: str = '') -> Expr:
        'The maximum over the spatial axes, which stay, with size 1.'
    def global_max_pool3d(self, x: ExprLike, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
        'The maximum over the spatial axes, which stay, with size 1.'
    def group_norm(self, x: ExprLike, gamma: ExprLike, beta: ExprLike, num_groups: SupportsIndex, axis: SupportsIndex = 1, epsilon: SupportsFloat = 1e-05, center: bool = True, scale: bool = True) -> Expr:
        'As `nn.layer_norm`, with means over each group of channels and every axis after `axis`.'
    def hard_sigmoid(self, x: ExprLike, alpha: SupportsFloat = 0.16666666666666666, beta: SupportsFloat = 0.5) -> Expr:
        '`alpha * x + beta`, clipped to [0, 1].'
    def hard_swish(self, x: ExprLike) -> Expr:
        '`x * hard_sigmoid(x)`.'
    def instance_norm(self, x: ExprLike, gamma: ExprLike, beta: ExprLike, axis: SupportsIndex = 1, epsilon: SupportsFloat = 1e-05, center: bool = True, scale: bool = True) -> Expr:
        'As `nn.layer_norm`, with means over every axis but the first and the channel `axis`.'
    def l2_normalize(self, x: ExprLike, eps: SupportsFloat, axis: _Several[SupportsIndex] | None = None) -> Expr:
        '`x * (1 / sqrt(max(sum(x * x), eps)))` over the axes in `axis`, or all of them.'
    def layer_norm(self, x: ExprLike, gamma: ExprLike, beta: ExprLike, axis: SupportsIndex = -1, epsilon: SupportsFloat = 1e-05, center: bool = True, scale: bool = True) -> Expr:
        '`fma(d * (1 / sqrt(mean(d * d) + epsilon)), gamma, beta)`, where `d` is `x - mean(x)`.'
    def leaky_relu(self, x: ExprLike, alpha: SupportsFloat = 0.25) -> Expr:
        '`x` where it is above 0, and `alpha * x` elsewhere.'
    def log_sigmoid(self, x: ExprLike) -> Expr:
        '`log(sigmoid(x))`, without underflow.'
    def log_softmax(self, x: ExprLike, axis: SupportsIndex = -1) -> Expr:
        '`s - log1p(sum(exp(s)) - 1)` along `axis`, where `s` is `x - max(x)`.'
    def lrn(self, x: ExprLike, size: SupportsIndex = 5, axis: SupportsIndex = 1, bias: SupportsFloat = 2.0, alpha: SupportsFloat = 0.0001, beta: SupportsFloat = 0.75) -> Expr:
        '`x / (bias + alpha * s / size) ^ beta`, where `s` sums `size` squares along `axis`.'
    def matmul(self, a: ExprLike, b: ExprLike, units: SupportsIndex | DimExpr | None = None, out_dtype: DTypeLike | None = None, transpose_a: bool = False, transpose_b: bool = False) -> Expr:
        '`matmul`, with the last two axes of either operand swapped first. `units` is its width.'
    def max_pool1d(self, x: ExprLike, pool_size: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex] = (1,), dilation: _Several[SupportsIndex] = (1,), padding: _Several[SupportsIndex | DimExpr] = (0,), layout: str = 'NCW', out_layout: str = '', ceil_mode: bool = False) -> Expr:
        'The maximum of each window. With `ceil_mode`, the last may overhang the padding.'
    def max_pool2d(self, x: ExprLike, pool_size: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex] = (1, 1), dilation: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), layout: str = 'NCHW', out_layout: str = '', ceil_mode: bool = False) -> Expr:
        'The maximum of each window. With `ceil_mode`, the last may overhang the padding.'
    def max_pool3d(self, x: ExprLike, pool_size: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex] = (1, 1, 1), dilation: _Several[SupportsIndex] = (1, 1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0, 0), layout: str = 'NCDHW', out_layout: str = '', ceil_mode: bool = False) -> Expr:
        'The maximum of each window. With `ceil_mode`, the last may overhang the padding.'
    def mirror_pad(self, x: ExprLike, pad_width: _Several[_Several[SupportsIndex | DimExpr]], mode: Literal['SYMMETRIC', 'REFLECT'] = 'SYMMETRIC') -> Expr:
        '`nn.pad` with a mirror image, which repeats the edge only if "SYMMETRIC".'
    def mish(self, x: ExprLike) -> Expr:
        '`x * tanh(softplus(x))`.'
    def nll_loss(self, logits: ExprLike, targets: ExprLike, weights: ExprLike | None = None, reduction: Literal['mean', 'sum', 'none'] = 'mean', ignore_index: SupportsIndex = -100) -> Expr:
        "Minus the log-probability of each target class, times that class's weight."
    def pad(self, x: ExprLike, pad_value: ExprLike | None = None, pad_width: _Several[_Several[SupportsIndex | Expr | DimExpr]] = ..., pad_mode: Literal['constant', 'edge', 'reflect', 'symmetric', 'wrap'] = 'constant') -> Expr:
        'Pad with `pad_value` (by default 0), or with elements of `x` as `numpy.pad` picks them.'
    def prelu(self, x: ExprLike, alpha: ExprLike, axis: SupportsIndex = 1) -> Expr:
        '`nn.leaky_relu` with a slope for each position along `axis`.'
    def relu(self, x: ExprLike) -> Expr:
        '`maximum(x, 0)`.'
    def rms_norm(self, x: ExprLike, gamma: ExprLike, axis: SupportsIndex = -1, epsilon: SupportsFloat = 1e-05) -> Expr:
        '`x * (1 / sqrt(mean(x * x) + epsilon)) * gamma` along `axis`.'
    def selu(self, x: ExprLike, alpha: SupportsFloat = 1.6732632423543772, gamma: SupportsFloat = 1.0507009873554805) -> Expr:
        '`gamma * elu(x, alpha)`.'
    def silu(self, x: ExprLike) -> Expr:
        '`x * sigmoid(x)`, also known as swish.'
    def softmax(self, x: ExprLike, axis: SupportsIndex = -1) -> Expr:
        '`e * (1 / sum(e))` along `axis`, where `e` is `exp(x - max(x))`.'
    def softplus(self, x: ExprLike) -> Expr:
        '`log(1 + exp(x))`, without overflow.'
    def softsign(self, x: ExprLike) -> Expr:
        '`x / (1 + |x|)`.'
    def space_to_batch_nd(self, x: ExprLike, block_shape: _Several[SupportsIndex], paddings: _Several[_Several[SupportsIndex | DimExpr]], pad_value: SupportsFloat = 0.0) -> Expr:
        'Pad the axes after the first, then give each position within a block a batch of its own.'
    def space_to_depth(self, x: ExprLike, block_size: SupportsIndex = 1, layout: Literal['NCHW', 'NHWC'] = 'NCHW', mode: Literal['DCR', 'CRD'] = 'DCR') -> Expr:
        'Gather square blocks of pixels into channels: the inverse of `nn.depth_to_space`.'
    def upsampling(self, x: ExprLike, scale_h: SupportsFloat = 1.0, scale_w: SupportsFloat = 1.0, layout: str = 'NCHW', method: Literal['nearest_neighbor', 'linear', 'bilinear', 'trilinear', 'cubic', 'bicubic'] = 'nearest_neighbor', align_corners: bool = False) -> Expr:
        '`image.resize2d` to the scaled and rounded size, "asymmetric" unless `align_corners`.'
    def upsampling3d(self, x: ExprLike, scale_d: SupportsFloat = 1.0, scale_h: SupportsFloat = 1.0, scale_w: SupportsFloat = 1.0, layout: str = 'NCDHW', method: Literal['nearest_neighbor', 'linear', 'bilinear', 'trilinear', 'cubic', 'bicubic'] = 'nearest_neighbor', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel') -> Expr:
        '`image.resize3d` to the scaled and rounded size.'

class _OpQnn:
    def abs(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`abs`, between `qnn.dequantize` and `qnn.quantize`.'
    def add(self, a: ExprLike, b: ExprLike, a_scale: ExprLike, a_zero_point: ExprLike, b_scale: ExprLike, b_zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, lhs_axis: SupportsIndex = -1, rhs_axis: SupportsIndex = -1) -> Expr:
        "The sum of `a` and `b`, each first rounded to the result's scale."
    def avg_pool2d(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, pool_size: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex] = (1, 1), dilation: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), layout: str = 'NCHW', out_layout: str = '', ceil_mode: bool = False, count_include_pad: bool = False) -> Expr:
        '`nn.avg_pool2d`, after `qnn.requantize` to int32.'
    def batch_matmul(self, a: ExprLike, b: ExprLike, a_zero_point: ExprLike, b_zero_point: ExprLike, a_scale: ExprLike, b_scale: ExprLike, out_dtype: Literal['int16', 'int32', 'int64'] | None = 'int32', transpose_a: bool = False, transpose_b: bool = True) -> Expr:
        '`nn.batch_matmul`, less the zero points.'
    def concatenate(self, parts: ExprLike, scales: ExprLike, zero_points: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, axis: SupportsIndex = 0) -> Expr:
        '`concatenate`, after `qnn.requantize` of each part.'
    def conv2d(self, x: ExprLike, weights: ExprLike, input_zero_point: ExprLike, kernel_zero_point: ExprLike, input_scale: ExprLike, kernel_scale: ExprLike, strides: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), dilation: _Several[SupportsIndex] = (1, 1), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'OIHW', out_layout: str = '', out_dtype: Literal['int16', 'int32', 'int64'] | None = 'int32') -> Expr:
        '`nn.conv2d`, less the zero points. So the padding stands for 0.'
    def conv2d_transpose(self, x: ExprLike, weights: ExprLike, input_zero_point: ExprLike, kernel_zero_point: ExprLike, input_scale: ExprLike, kernel_scale: ExprLike, strides: _Several[SupportsIndex] = (1, 1), padding: _Several[SupportsIndex | DimExpr] = (0, 0), output_padding: _Several[SupportsIndex | DimExpr] = (0, 0), dilation: _Several[SupportsIndex] = (1, 1), groups: SupportsIndex = 1, channels: SupportsIndex | DimExpr | None = None, kernel_size: _Several[SupportsIndex | DimExpr] | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'IOHW', out_layout: str = '', out_dtype: Literal['int16', 'int32', 'int64'] | None = 'int32') -> Expr:
        '`nn.conv2d_transpose`, less the zero points.'
    def dense(self, x: ExprLike, weights: ExprLike, input_zero_point: ExprLike, kernel_zero_point: ExprLike, input_scale: ExprLike, kernel_scale: ExprLike, units: SupportsIndex | DimExpr | None = None, out_dtype: Literal['int16', 'int32', 'int64'] | None = 'int32') -> Expr:
        '`nn.dense`, less the zero points.'
    def dequantize(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, out_dtype: Literal['float16', 'float32'] | None = None, axis: SupportsIndex = -1) -> Expr:
        '`(x - zero_point) * scale`, computed in float32, which is also the default `out_dtype`.'
    def dequantize_packed(self, packed: ExprLike, scale: ExprLike, zero_point: ExprLike, bits: SupportsIndex = 4, signed: bool = False, block_size: SupportsIndex = 32) -> Expr:
        '`(qnn.unpack(packed) - zero_point) * scale`, rounded to the float dtype of `scale`.'
    def erf(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`erf`, between `qnn.dequantize` and `qnn.quantize`.'
    def exp(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`exp`, between `qnn.dequantize` and `qnn.quantize`.'
    def hardswish(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`nn.hard_swish`, between `qnn.dequantize` and `qnn.quantize`.'
    def leaky_relu(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, alpha: SupportsFloat = 0.25) -> Expr:
        '`q`, the requantised `x`; or below zero, `alpha * q + (1 - alpha) * output_zero_point`.'
    def log(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`log`, between `qnn.dequantize` and `qnn.quantize`.'
    def mul(self, a: ExprLike, b: ExprLike, a_scale: ExprLike, a_zero_point: ExprLike, b_scale: ExprLike, b_zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, lhs_axis: SupportsIndex = -1, rhs_axis: SupportsIndex = -1) -> Expr:
        'The product of `a` and `b`, rounded as by `qnn.requantize`.'
    def quantize(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, out_dtype: Literal['int8', 'uint8', 'int16', 'uint16', 'int32'], axis: SupportsIndex = -1, rounding: Literal['TONEAREST', 'TOEVEN'] = 'TONEAREST') -> Expr:
        '`round(x / scale) + zero_point`, saturated. Ties go away from zero, or to even.'
    def requantize(self, x: ExprLike, input_scale: ExprLike, input_zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, axis: SupportsIndex = -1, rounding: Literal['None', 'UPWARD', 'TONEAREST'] = 'None', compute_dtype: Literal['None', 'int64', 'float32', 'float64'] = 'None', out_dtype: Literal['int8', 'uint8', 'int16', 'uint16', 'int32'] | None = None) -> Expr:
        'The same values at another scale and zero point, saturated.'
    def rescale(self, x: ExprLike, multiplier: _Several[SupportsIndex], shift: _Several[SupportsIndex], axis: SupportsIndex = -1, rounding: Literal['TONEAREST', 'UPWARD'] = 'TONEAREST') -> Expr:
        "`x * multiplier * 2^(shift - 31)`, rounded twice as in TFLite's kernels."
    def rsqrt(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`rsqrt`, between `qnn.dequantize` and `qnn.quantize`.'
    def sigmoid(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`sigmoid`, between `qnn.dequantize` and `qnn.quantize`.'
    def simulated_dequantize(self, x: ExprLike, code: ExprLike, scale: ExprLike, zero_point: ExprLike, axis: SupportsIndex = -1) -> Expr:
        '`(x - zero_point) * scale` if `code` is 1, 2 or 3, and otherwise `x`.'
    def simulated_quantize(self, x: ExprLike, code: ExprLike, scale: ExprLike, zero_point: ExprLike, axis: SupportsIndex = -1) -> Expr:
        '`qnn.quantize`, left as floats. `code` is 1 for int8, 2 for uint8 and 3 for int32.'
    def softmax(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, axis: SupportsIndex = -1) -> Expr:
        '`nn.softmax`, between `qnn.dequantize` and `qnn.quantize`. TVM approximates this.'
    def sqrt(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`sqrt`, between `qnn.dequantize` and `qnn.quantize`.'
    def subtract(self, a: ExprLike, b: ExprLike, a_scale: ExprLike, a_zero_point: ExprLike, b_scale: ExprLike, b_zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike, lhs_axis: SupportsIndex = -1, rhs_axis: SupportsIndex = -1) -> Expr:
        "`a` less `b`, each first rounded to the result's scale."
    def tanh(self, x: ExprLike, scale: ExprLike, zero_point: ExprLike, output_scale: ExprLike, output_zero_point: ExprLike) -> Expr:
        '`tanh`, between `qnn.dequantize` and `qnn.quantize`.'
    def unpack(self, packed: ExprLike, bits: SupportsIndex = 4, signed: bool = False) -> Expr:
        'The integers of 2, 4 or 8 `bits` in each byte, lowest first, along the last axis.'

class _OpRandom:
    def bits(self, key: ExprLike, shape: _Several[SupportsIndex | Expr | DimExpr] = (), dtype: DTypeLike = 'uint32') -> Expr:
        'Unsigned integers, with every value equally likely.'
    def categorical(self, key: ExprLike, logits: ExprLike, axis: SupportsIndex = -1, shape: _Several[SupportsIndex | DimExpr] | None = None) -> Expr:
        'An int32 position along `axis`, with the chances that `nn.softmax(logits)` gives.'
    def normal(self, key: ExprLike, shape: _Several[SupportsIndex | Expr | DimExpr] = (), dtype: DTypeLike = 'float32') -> Expr:
        'Floats with mean 0 and variance 1, by the Box-Muller transform.'
    def permutation(self, key: ExprLike, x: ExprLike, axis: SupportsIndex = 0) -> Expr:
        '`x` shuffled along `axis`. An integer scalar `n` stands for the numbers from 0 to `n - 1`.'
    def randint(self, key: ExprLike, low: ExprLike, high: ExprLike, shape: _Several[SupportsIndex | Expr | DimExpr] = ()) -> Expr:
        'Integers from the scalar `low` up to but not including `high`, in the dtype of those.'
    def split(self, key: ExprLike, num: SupportsIndex = 2) -> Expr:
        'A tuple of `num` new uint64 keys. `random.bits` in uint64 gives the same keys as a tensor.'
    def uniform(self, key: ExprLike, shape: _Several[SupportsIndex | Expr | DimExpr] = (), dtype: DTypeLike = 'float32', minval: SupportsFloat = 0.0, maxval: SupportsFloat = 1.0) -> Expr:
        'Floats from 0 up to but not including 1, stretched to run from `minval` to `maxval`.'

class _OpVision:
    def get_valid_counts(self, boxes: ExprLike, threshold: ExprLike | None = None, score_threshold: SupportsFloat | None = 0.0, id_index: SupportsIndex = 0, score_index: SupportsIndex = 1) -> Expr:
        'For each image: how many boxes are valid, those boxes first, and their indices; then -1s.'
    def multibox_prior(self, x: ExprLike, sizes: _Several[SupportsFloat] = (1.0,), ratios: _Several[SupportsFloat] = (1.0,), steps: _Several[SupportsFloat] = (-1.0, -1.0), offsets: _Several[SupportsFloat] = (0.5, 0.5), clip: bool = False) -> Expr:
        "SSD's anchors for the pixels of an NCHW `x`, as (1, anchors, 4): left, top, right, bottom."
    def multibox_transform_loc(self, scores: ExprLike, shifts: ExprLike, anchors: ExprLike, clip: bool = True, threshold: SupportsFloat = 0.01, variances: _Several[SupportsFloat] = (0.1, 0.1, 0.2, 0.2), keep_background: bool = False) -> Expr:
        "SSD's detections, as rows of (class, score, left, top, right, bottom), and their number."
    def roi_align(self, x: ExprLike, regions: ExprLike, pooled_size: _Several[SupportsIndex | DimExpr], spatial_scale: SupportsFloat, sample_ratio: SupportsIndex = -1, layout: Literal['NCHW', 'NHWC'] = 'NCHW', mode: Literal['avg', 'max'] = 'avg', aligned: bool = False) -> Expr:
        'Cut each scaled region into bins, and pool bilinear samples in each.'
    def roi_pool(self, x: ExprLike, regions: ExprLike, pooled_size: _Several[SupportsIndex | DimExpr], spatial_scale: SupportsFloat, layout: Literal['NCHW', 'NHWC'] = 'NCHW') -> Expr:
        'Round each scaled region to pixels, and take the maximum of each bin, or 0 if it is empty.'
    def yolo_reorg(self, x: ExprLike, stride: SupportsIndex = 1) -> Expr:
        "Darknet's shuffle of (n, c, h, w) into (n, c * stride^2, h / stride, w / stride)."

class _Op:
    def abs(self, x: ExprLike) -> Expr:
        '`|x|`. The lowest signed integer stays as it is.'
    def acos(self, x: ExprLike) -> Expr:
        'The inverse cosine.'
    def acosh(self, x: ExprLike) -> Expr:
        'The inverse hyperbolic cosine.'
    def add(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x + y`. Integers wrap.'
    def adv_index(self, operands: ExprLike) -> Expr:
        '`x[i, j, ...]` as in NumPy, given `(x, i, j, ...)`. The indices broadcast together.'
    def all(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
        'Whether every element is true.'
    def any(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
        'Whether some element is true.'
    def arange(self, first: ExprLike, limit: ExprLike, stride: ExprLike, dtype: DTypeLike | None = None, start: SupportsFloat | None = None, stop: SupportsFloat | None = None, step: SupportsFloat | None = None) -> Expr:
        '`first + i * stride` for as long as that stays short of `limit`, all first cast to `dtype`.'
    def argmax(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False, select_last_index: bool = False, dtype: Literal['int32', 'int64'] = 'int32') -> Expr:
        'Where the first NaN or greatest element is, as an index into the reduced axes.'
    def argmin(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False, select_last_index: bool = False, dtype: Literal['int32', 'int64'] = 'int32') -> Expr:
        'Where the first NaN or least element is, as an index into the reduced axes.'
    def argsort(self, x: ExprLike, axis: SupportsIndex = -1, is_ascend: bool = True, dtype: DTypeLike | None = 'int32') -> Expr:
        'The positions along `axis` that put the elements in order.'
    def argwhere(self, x: ExprLike, dtype: Literal['int32', 'int64'] = 'int32') -> Expr:
        'The coordinates of the elements other than 0, one row each, in row-major order.'
    def asin(self, x: ExprLike) -> Expr:
        'The inverse sine.'
    def asinh(self, x: ExprLike) -> Expr:
        'The inverse hyperbolic sine.'
    def atan(self, x: ExprLike) -> Expr:
        'The inverse tangent.'
    def atan2(self, y: ExprLike, x: ExprLike) -> Expr:
        "The angle of the point `(x, y)`, from `-pi` to `pi`, with the special cases of C's."
    def atanh(self, x: ExprLike) -> Expr:
        'The inverse hyperbolic tangent.'
    def bitwise_and(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x & y`.'
    def bitwise_not(self, x: ExprLike) -> Expr:
        '`~x`.'
    def bitwise_or(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x | y`.'
    def bitwise_xor(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x ^ y`.'
    def broadcast_to(self, x: ExprLike, shape: _Several[SupportsIndex | Expr | DimExpr], dtype: DTypeLike | None = None) -> Expr:
        'Repeat `x` along its missing axes and those of size 1. `dtype` is ignored, as in Relay.'
    def broadcast_to_like(self, x: ExprLike, like: ExprLike) -> Expr:
        '`broadcast_to` the shape of `like`.'
    def call_dps_packed(self, inputs: ExprLike, func: str, shape: _Several[SupportsIndex | DimExpr] | _Several[_Several[SupportsIndex | DimExpr]], dtype: DTypeLike | _Several[DTypeLike] = 'float32') -> Expr:
        'The function registered as `func`, called on `inputs` and a new tensor of `shape`.'
    def cast(self, x: ExprLike, dtype: DTypeLike) -> Expr:
        'Convert to `dtype`, rounding once.'
    def cast_like(self, x: ExprLike, like: ExprLike) -> Expr:
        '`cast` to the dtype of `like`.'
    def ceil(self, x: ExprLike) -> Expr:
        'Round up.'
    def clip(self, x: ExprLike, a_min: SupportsFloat, a_max: SupportsFloat) -> Expr:
        '`minimum(maximum(x, a_min), a_max)`, with the bounds cast to the dtype of `x`.'
    def collapse_sum_like(self, x: ExprLike, like: ExprLike) -> Expr:
        '`collapse_sum_to` the shape of `like`.'
    def collapse_sum_to(self, x: ExprLike, shape: _Several[SupportsIndex | DimExpr]) -> Expr:
        'Sum `x` down to a `shape` that broadcasts to its own: the gradient of `broadcast_to`.'
    def concatenate(self, parts: ExprLike, axis: SupportsIndex = 0) -> Expr:
        'The parts end to end along `axis`. Their other sizes must be equal.'
    def copy(self, x: ExprLike, differentiable: bool = True) -> Expr:
        '`x` itself: tensors never change, so nothing is copied.'
    def copysign(self, x: ExprLike, y: ExprLike) -> Expr:
        '`|x|` with the sign of `y`. NaN counts as positive.'
    def cos(self, x: ExprLike) -> Expr:
        'The cosine, accurate for arguments of any size.'
    def cosh(self, x: ExprLike) -> Expr:
        'The hyperbolic cosine.'
    def cumprod(self, x: ExprLike, axis: SupportsIndex | None = None, dtype: DTypeLike | None = None, exclusive: bool | None = False) -> Expr:
        'The running product.'
    def cumsum(self, x: ExprLike, axis: SupportsIndex | None = None, dtype: DTypeLike | None = None, exclusive: bool | None = False) -> Expr:
        'The running sum.'
    def dimensions(self, values: _Several[SupportsIndex | DimExpr] | SupportsIndex | DimExpr, dtype: DTypeLike = 'int64') -> Expr:
        'The value of a symbolic dimension as a scalar, or those of a list of them as a vector.'
    def divide(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x / y`. Integers truncate toward zero, and give 0 when `y` is 0.'
    dyn: _OpDyn
    def einsum(self, operands: ExprLike, equation: str) -> Expr:
        '`numpy.einsum`, contracting from left to right.'
    def equal(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x == y`. NaN equals nothing, and -0 equals +0.'
    def erf(self, x: ExprLike) -> Expr:
        'The error function.'
    def exp(self, x: ExprLike) -> Expr:
        '`e` to the power `x`.'
    def exp2(self, x: ExprLike) -> Expr:
        '2 to the power `x`; exact for whole numbers.'
    def expand_dims(self, x: ExprLike, axis: SupportsIndex, num_newaxis: SupportsIndex = 1) -> Expr:
        'Insert `num_newaxis` axes of size 1 before `axis`; -1 puts them last.'
    def expm1(self, x: ExprLike) -> Expr:
        '`exp(x) - 1`, accurate near 0.'
    def eye(self, n: SupportsIndex | Expr | DimExpr, m: SupportsIndex | DimExpr | None = None, k: SupportsIndex = 0, dtype: DTypeLike = 'float32') -> Expr:
        '`n` rows and `m` columns, by default as many, with 1 on diagonal `k` and 0 elsewhere.'
    def fixed_point_multiply(self, x: ExprLike, multiplier: SupportsIndex, shift: SupportsIndex) -> Expr:
        '`x * multiplier * 2^(shift - 31)`, rounded once with ties going up. The result wraps.'
    def floor(self, x: ExprLike) -> Expr:
        'Round down.'
    def floor_divide(self, x: ExprLike, y: ExprLike) -> Expr:
        "Python's `x // y`. When `y` is 0, integers give 0 and floats give `x / y`."
    def floor_mod(self, x: ExprLike, y: ExprLike) -> Expr:
        "Python's `x % y`, which has the sign of `y`. Integers give 0 when `y` is 0."
    def fma(self, x: ExprLike, y: ExprLike, z: ExprLike) -> Expr:
        '`x * y + z` without rounding the product.'
    def full(self, value: ExprLike, shape: _Several[SupportsIndex | Expr | DimExpr], dtype: DTypeLike | None = None) -> Expr:
        'The scalar `value` everywhere, cast to `dtype` if one is given.'
    def full_like(self, like: ExprLike, value: ExprLike) -> Expr:
        'The scalar `value` everywhere, in the shape and dtype of `like`.'
    def gather(self, x: ExprLike, indices: ExprLike, axis: SupportsIndex = 0) -> Expr:
        'For each index, the element of `x` at the same position but for that index along `axis`.'
    def gather_nd(self, x: ExprLike, indices: ExprLike, batch_dims: SupportsIndex = 0, index_rank: SupportsIndex | None = None) -> Expr:
        '`x[indices[0], indices[1], ...]`: coordinates lie along the first axis of `indices`.'
    def greater(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x > y`.'
    def greater_equal(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x >= y`.'
    def hypot(self, x: ExprLike, y: ExprLike) -> Expr:
        '`sqrt(x * x + y * y)`, with no overflow or underflow on the way.'
    image: _OpImage
    def iota(self, shape: _Several[SupportsIndex | DimExpr], axis: SupportsIndex = 0, dtype: DTypeLike = 'int32') -> Expr:
        'Each element is its own position along `axis`. Unlike `arange`, it keeps sizes symbolic.'
    def isfinite(self, x: ExprLike) -> Expr:
        'Whether `x` is neither NaN nor an infinity.'
    def isinf(self, x: ExprLike) -> Expr:
        'Whether `x` is an infinity.'
    def isnan(self, x: ExprLike) -> Expr:
        'Whether `x` is NaN.'
    def layout_transform(self, x: ExprLike, src_layout: str, dst_layout: str) -> Expr:
        '`x`, which is in `src_layout`, in `dst_layout`. An axis must split evenly.'
    def left_shift(self, x: ExprLike, count: ExprLike) -> Expr:
        '`x << count`. A negative or oversized count gives 0.'
    def less(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x < y`.'
    def less_equal(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x <= y`.'
    def linspace(self, start: ExprLike, stop: ExprLike, num: SupportsIndex | Expr | DimExpr = 50, endpoint: bool = True) -> Expr:
        '`num` evenly spaced values from the scalar `start` to `stop`, or without `stop` itself.'
    def log(self, x: ExprLike) -> Expr:
        'The natural logarithm.'
    def log10(self, x: ExprLike) -> Expr:
        'The logarithm to base 10; exact for powers of 10.'
    def log1p(self, x: ExprLike) -> Expr:
        '`log(1 + x)`, accurate near 0.'
    def log2(self, x: ExprLike) -> Expr:
        'The logarithm to base 2; exact for powers of 2.'
    def logaddexp(self, x: ExprLike, y: ExprLike) -> Expr:
        '`log(exp(x) + exp(y))`, without overflow.'
    def logical_and(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x & y`.'
    def logical_not(self, x: ExprLike) -> Expr:
        '`~x`.'
    def logical_or(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x | y`.'
    def logical_xor(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x ^ y`.'
    def matmul(self, a: ExprLike, b: ExprLike, out_dtype: DTypeLike | None = None) -> Expr:
        '`a @ b` as in NumPy: leading axes broadcast, and a vector is one row or one column.'
    def max(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
        "The greatest element, or NaN if there is one. Of nothing, the dtype's lowest value."
    def maximum(self, x: ExprLike, y: ExprLike) -> Expr:
        'The greater of the two. NaN propagates, and -0 is below +0.'
    def mean(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
        'The sum divided by the count. Integers do not overflow, and truncate toward zero.'
    def meshgrid(self, vectors: ExprLike, indexing: Literal['ij', 'xy'] = 'ij') -> Expr:
        'Each vector, repeated along the axes of all the others. "xy" swaps the first two axes.'
    def min(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
        "The least element, or NaN if there is one. Of nothing, the dtype's highest value."
    def minimum(self, x: ExprLike, y: ExprLike) -> Expr:
        'The lesser of the two. NaN propagates, and -0 is below +0.'
    def mod(self, x: ExprLike, y: ExprLike) -> Expr:
        'The exact remainder with the sign of `x`, as in C. Integers give 0 when `y` is 0.'
    def multiply(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x * y`. Integers wrap.'
    def ndarray_size(self, x: ExprLike, dtype: DTypeLike = 'int32') -> Expr:
        'The number of elements in `x`.'
    def negative(self, x: ExprLike) -> Expr:
        '`-x`. Integers wrap.'
    nn: _OpNn
    def not_equal(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x != y`, which holds for NaN.'
    def one_hot(self, indices: ExprLike, on_value: ExprLike | None = None, off_value: ExprLike | None = None, depth: SupportsIndex | Expr | DimExpr = 1, axis: SupportsIndex = -1, dtype: DTypeLike | None = None) -> Expr:
        'A new `axis` of size `depth`, with `on_value` at each index. One out of range marks none.'
    def ones(self, shape: _Several[SupportsIndex | Expr | DimExpr], dtype: DTypeLike = 'float32') -> Expr:
        '1 everywhere.'
    def ones_like(self, like: ExprLike) -> Expr:
        '1 everywhere, in the shape and dtype of `like`.'
    def power(self, x: ExprLike, y: ExprLike) -> Expr:
        "`x` to the power `y`, with the special cases of C's `pow`."
    def print(self, *values: ExprLike | str, end: str = '\n') -> Expr:
        'Write `x`, and then `end`, to standard error. The result is `()`.'
    def prod(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
        'The product, taken in row-major order. Of nothing, 1.'
    qnn: _OpQnn
    random: _OpRandom
    def reciprocal(self, x: ExprLike) -> Expr:
        '`1 / x`.'
    def reinterpret(self, x: ExprLike, dtype: DTypeLike) -> Expr:
        'The same bits read as `dtype`, of the same width. Every NaN is the positive quiet NaN.'
    def repeat(self, x: ExprLike, repeats: SupportsIndex | DimExpr, axis: SupportsIndex | None = None) -> Expr:
        'Each slice along `axis`, `repeats` times in a row. With no axis, `x` is flattened first.'
    def require(self, condition: ExprLike, message: str = 'was given False') -> Expr:
        'The scalar `condition`, which must be true. If not, a `ShapeError` gives `message`.'
    def reshape(self, x: ExprLike, newshape: _Several[SupportsIndex | Expr | DimExpr], allowzero: bool = False) -> Expr:
        'The same elements, in row-major order, in a new shape.'
    def reshape_like(self, x: ExprLike, like: ExprLike, lhs_begin: SupportsIndex = 0, lhs_end: SupportsIndex | None = None, rhs_begin: SupportsIndex = 0, rhs_end: SupportsIndex | None = None) -> Expr:
        'Reshape the axes `lhs_begin:lhs_end` of `x` to the axes `rhs_begin:rhs_end` of `like`.'
    def reverse(self, x: ExprLike, axis: SupportsIndex = 0) -> Expr:
        'The slices along `axis`, last first.'
    def reverse_sequence(self, x: ExprLike, lengths: ExprLike, seq_axis: SupportsIndex = 1, batch_axis: SupportsIndex = 0) -> Expr:
        'Reverse the first `lengths[b]` steps of each sequence `b`, and leave the rest as they are.'
    def right_shift(self, x: ExprLike, count: ExprLike) -> Expr:
        '`x >> count`, keeping the sign. A negative or oversized count gives 0 or -1.'
    def rint(self, x: ExprLike) -> Expr:
        "Round to the nearest whole number, ties to even, as NumPy's `round` does."
    def roll(self, x: ExprLike, shift: SupportsIndex | DimExpr, axis: SupportsIndex = 0) -> Expr:
        'Move the slices along `axis` up by `shift`; those that fall off the end come back in.'
    def round(self, x: ExprLike) -> Expr:
        'Round to the nearest whole number, ties away from zero.'
    def rsqrt(self, x: ExprLike) -> Expr:
        '`1 / sqrt(x)`.'
    def scatter_elements(self, x: ExprLike, indices: ExprLike, updates: ExprLike, axis: SupportsIndex = 0, reduction: Literal['update', 'add', 'mul', 'mean', 'min', 'max'] = 'update') -> Expr:
        '`x` with `updates` written to, or combined into, what `gather` would read.'
    def scatter_nd(self, x: ExprLike, indices: ExprLike, updates: ExprLike, mode: Literal['update', 'add', 'mul', 'mean', 'min', 'max'] = 'update') -> Expr:
        '`x` with `updates` written to, or combined into, what `gather_nd` would read.'
    def searchsorted(self, sequence: ExprLike, values: ExprLike, right: bool = False, dtype: DTypeLike = 'int32') -> Expr:
        'For each value, how many elements of `sequence` sort before it, or if `right`, not after it.'
    def sequence_mask(self, x: ExprLike, lengths: ExprLike, mask_value: SupportsFloat = 0.0, axis: SupportsIndex = 0) -> Expr:
        "Put `mask_value` past each sequence's length. Time is `axis`, 0 or 1, and batch the other."
    def shape_of(self, x: ExprLike, dtype: DTypeLike = 'int32') -> Expr:
        'The dimensions of `x`, as a vector.'
    def sigmoid(self, x: ExprLike) -> Expr:
        '`1 / (1 + exp(-x))`.'
    def sign(self, x: ExprLike) -> Expr:
        '-1, 0 or 1. Both zeros give +0, and NaN gives NaN.'
    def signbit(self, x: ExprLike) -> Expr:
        'Whether `x` is below 0 or is -0. NaN counts as positive.'
    def sin(self, x: ExprLike) -> Expr:
        'The sine, accurate for arguments of any size.'
    def sinh(self, x: ExprLike) -> Expr:
        'The hyperbolic sine.'
    def slice_like(self, x: ExprLike, like: ExprLike, axes: _Several[SupportsIndex] | None = None) -> Expr:
        'Cut `x` down to the sizes of `like` on `axes`, by default the leading ones that both have.'
    def sliding_window(self, x: ExprLike, axis: SupportsIndex, window_shape: _Several[SupportsIndex | DimExpr], strides: _Several[SupportsIndex]) -> Expr:
        'Every window over the axes from `axis` on: first their positions, then their contents.'
    def sort(self, x: ExprLike, axis: SupportsIndex = -1, is_ascend: bool = True, dtype: DTypeLike | None = None) -> Expr:
        'The elements in order along `axis`. `dtype` is ignored, as in Relay.'
    def sparse_to_dense(self, indices: ExprLike, values: ExprLike, default_value: ExprLike, output_shape: _Several[SupportsIndex | Expr | DimExpr]) -> Expr:
        '`values` at the coordinates in the rows of `indices`, and `default_value` elsewhere.'
    def split(self, x: ExprLike, indices_or_sections: SupportsIndex | _Several[SupportsIndex | DimExpr], axis: SupportsIndex = 0) -> Expr:
        'A tuple of that many equal parts, or of the parts between the ascending indices listed.'
    def sqrt(self, x: ExprLike) -> Expr:
        'The square root, correctly rounded.'
    def square(self, x: ExprLike) -> Expr:
        '`x * x`.'
    def squeeze(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None) -> Expr:
        'Drop the axes named, which must have size 1; by default, all such of a static shape.'
    def stack(self, parts: ExprLike, axis: SupportsIndex = 0) -> Expr:
        'Parts of one shape, side by side along a new `axis`.'
    def strided_slice(self, x: ExprLike, begin: _Several[SupportsIndex | DimExpr | None], end: _Several[SupportsIndex | DimExpr | None], strides: _Several[SupportsIndex] | None = None, axes: _Several[SupportsIndex] | None = None, slice_mode: Literal['end', 'size'] = 'end') -> Expr:
        '`x[begin:end:strides]` on each of `axes`, by default the leading ones, clamped as in Python.'
    def subscript(self, x: ExprLike, indices: ExprLike = (), at: _Several[SupportsIndex | DimExpr | Literal['_', '...'] | _Several[SupportsIndex | DimExpr | Literal['_'] | None] | None] = ...) -> Expr:
        '`x[at]`.'
    def subscript_add(self, x: ExprLike, value: ExprLike, indices: ExprLike = (), at: _Several[SupportsIndex | DimExpr | Literal['_', '...'] | _Several[SupportsIndex | DimExpr | Literal['_'] | None] | None] = ...) -> Expr:
        '`x` after `numpy.add.at(x, at, value)`: an element that is named twice is added to twice.'
    def subscript_set(self, x: ExprLike, value: ExprLike, indices: ExprLike = (), at: _Several[SupportsIndex | DimExpr | Literal['_', '...'] | _Several[SupportsIndex | DimExpr | Literal['_'] | None] | None] = ...) -> Expr:
        '`x` after `x[at] = value`. Of several writes to one element, the last stays.'
    def subtract(self, x: ExprLike, y: ExprLike) -> Expr:
        '`x - y`. Integers wrap.'
    def sum(self, x: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
        'The sum, in the blocked order that every engine shares. Of nothing, 0.'
    def take(self, x: ExprLike, indices: ExprLike, axis: SupportsIndex | None = None, batch_dims: SupportsIndex = 0, mode: Literal['clip', 'wrap', 'fast'] = 'clip') -> Expr:
        'The slices along `axis` that `indices` picks. With no axis, `x` is flattened first.'
    def tan(self, x: ExprLike) -> Expr:
        'The tangent, accurate for arguments of any size.'
    def tanh(self, x: ExprLike) -> Expr:
        'The hyperbolic tangent.'
    def tile(self, x: ExprLike, reps: _Several[SupportsIndex | Expr | DimExpr]) -> Expr:
        '`reps[k]` copies of `x` along each axis. The shorter of shape and `reps` gets leading 1s.'
    def topk(self, x: ExprLike, k: SupportsIndex | Expr | DimExpr, axis: SupportsIndex = -1, ret_type: Literal['both', 'values', 'indices'] = 'both', is_ascend: bool = False, dtype: DTypeLike | None = 'int32') -> Expr:
        'The first `k` results of `sort`, of `argsort`, or of both. A `k` below 1 takes them all.'
    def transpose(self, x: ExprLike, axes: _Several[SupportsIndex] | None = None) -> Expr:
        'Axis `k` of the result is axis `axes[k]` of `x`. None, or an empty list, reverses them.'
    def trilu(self, x: ExprLike, k: ExprLike | None = None, upper: bool = True) -> Expr:
        'In each matrix, keep diagonal `k` (by default 0) and what is above it, or else below it.'
    def trunc(self, x: ExprLike) -> Expr:
        'Round toward zero.'
    def trunc_divide(self, x: ExprLike, y: ExprLike) -> Expr:
        '`trunc(x / y)`. Integers give 0 when `y` is 0.'
    def trunc_mod(self, x: ExprLike, y: ExprLike) -> Expr:
        'The exact remainder with the sign of `x`, as in C. Integers give 0 when `y` is 0.'
    def unique(self, x: ExprLike, sorted: bool = True, return_counts: bool = False, dtype: Literal['int32', 'int64'] = 'int32') -> Expr:
        'The distinct elements of `x`, flattened: in order, or else in order of appearance.'
    def unravel_index(self, indices: ExprLike, shape: ExprLike) -> Expr:
        'The coordinates in `shape` of row-major `indices`, along a new first axis.'
    def variance(self, x: ExprLike, mean: ExprLike, axis: _Several[SupportsIndex] | SupportsIndex | None = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False) -> Expr:
        'The sum of `(x - mean)^2` divided by the count, or by one less if `unbiased`.'
    vision: _OpVision
    def where(self, condition: ExprLike, x: ExprLike, y: ExprLike) -> Expr:
        '`x` where `condition` is true or not 0, and `y` elsewhere. All three broadcast.'
    def zeros(self, shape: _Several[SupportsIndex | Expr | DimExpr], dtype: DTypeLike = 'float32') -> Expr:
        '0 everywhere.'
    def zeros_like(self, like: ExprLike) -> Expr:
        '0 everywhere, in the shape and dtype of `like`.'
    def __getattr__(self, name: str) -> _Custom: ...
    def __getitem__(self, name: str) -> OperatorName: ...

class _Prelude:
    def List(self, a: TypeLike, /) -> AdtType: ...
    def Cons(self, a: ExprLike, b: ExprLike, /) -> Expr: ...
    def Nil(self, /) -> Expr: ...
    def Option(self, a: TypeLike, /) -> AdtType: ...
    def Some(self, a: ExprLike, /) -> Expr: ...
    def None_(self, /) -> Expr: ...
    def Tree(self, a: TypeLike, /) -> AdtType: ...
    def Rose(self, a: ExprLike, b: ExprLike, /) -> Expr: ...
    id: Expr
    'def @id[A](%x: A) -> A'
    compose: Expr
    'def @compose[A, B, C](%f: fn (B) -> C, %g: fn (A) -> B) -> fn (A) -> C'
    flip: Expr
    'def @flip[A, B, C](%f: fn (A, B) -> C) -> fn (B, A) -> C'
    iterate: Expr
    'def @iterate[A](%f: fn (A) -> A, %n: int32) -> fn (A) -> A'
    hd: Expr
    'def @hd[A](%xs: List[A]) -> A'
    tl: Expr
    'def @tl[A](%xs: List[A]) -> List[A]'
    nth: Expr
    'def @nth[A](%xs: List[A], %n: int32) -> A'
    update: Expr
    'def @update[A](%xs: List[A], %n: int32, %value: A) -> List[A]'
    drop: Expr
    'def @drop[A](%xs: List[A], %n: int32) -> List[A]'
    foldl: Expr
    'def @foldl[A, B](%f: fn (A, B) -> A, %acc: A, %xs: List[B]) -> A'
    foldr: Expr
    'def @foldr[A, B](%f: fn (A, B) -> B, %acc: B, %xs: List[A]) -> B'
    foldr1: Expr
    'def @foldr1[A](%f: fn (A, A) -> A, %xs: List[A]) -> A'
    fold_pairs: Expr
    'def @fold_pairs[A](%f: fn (A, A) -> A, %xs: List[A]) -> A'
    length: Expr
    'def @length[A](%xs: List[A]) -> int32'
    sum: Expr
    'def @sum(%xs: List[int32]) -> int32'
    rev: Expr
    'def @rev[A](%xs: List[A]) -> List[A]'
    concat: Expr
    'def @concat[A](%xs: List[A], %ys: List[A]) -> List[A]'
    map: Expr
    'def @map[A, B](%f: fn (A) -> B, %xs: List[A]) -> List[B]'
    filter: Expr
    'def @filter[A](%keep: fn (A) -> bool, %xs: List[A]) -> List[A]'
    flat_map: Expr
    'def @flat_map[A, B](%f: fn (A) -> List[B], %xs: List[A]) -> List[B]'
    take: Expr
    'def @take[A](%xs: List[A], %n: int32) -> List[A]'
    sort_by: Expr
    'def @sort_by[A, D](%key: fn (A) -> Tensor[(), D], %xs: List[A]) -> List[A]'
    zip: Expr
    'def @zip[A, B](%xs: List[A], %ys: List[B]) -> List[(A, B)]'
    map_accuml: Expr
    'def @map_accuml[A, B, C](%f: fn (A, B) -> (A, C), %init: A, %xs: List[B]) -> (A, List[C])'
    scan: Expr
    'def @scan[A, B, C](%f: fn (A, B) -> (A, C), %init: A, %xs: List[B]) -> (A, List[C])'
    map_accumr: Expr
    'def @map_accumr[A, B, C](%f: fn (A, B) -> (A, C), %init: A, %xs: List[B]) -> (A, List[C])'
    unfoldl: Expr
    'def @unfoldl[A, B](%f: fn (A) -> Option[(A, B)], %seed: A) -> List[B]'
    unfoldr: Expr
    'def @unfoldr[A, B](%f: fn (A) -> Option[(A, B)], %seed: A) -> List[B]'
    range: Expr
    'def @range(%n: int32) -> List[int32]'
    unstack: Expr
    'def @unstack[S, D](%x: Tensor[S, D]) -> _'
    tmap: Expr
    'def @tmap[A, B](%f: fn (A) -> B, %tree: Tree[A]) -> Tree[B]'
    size: Expr
    'def @size[A](%tree: Tree[A]) -> int32'
    vjp: Expr
    'def @vjp[A, B](%f: fn (A) -> B, %x: A) -> (B, fn (B) -> A)'
    jvp: Expr
    'def @jvp[A, B](%f: fn (A) -> B, %x: A, %dx: A) -> (B, B)'
    stop_gradient: Expr
    'def @stop_gradient[A](%x: A) -> A'
    sgd: Expr
    'def @sgd(%params: _, %grads: _, %rate: _) -> _'
    adam_state: Expr
    'def @adam_state(%params: _) -> _'
    adam_needs: Expr
    'def @adam_needs(%is_wide: bool) -> ()'
    adam: Expr
    'def @adam(%params: _, %grads: _, %state: _, %rate: _) -> _'

op: _Op
prelude: _Prelude
