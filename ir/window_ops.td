// Ops that slide a window over an image: convolutions and pooling.
#ifndef PLAIT_IR_WINDOW_OPS_TD
#define PLAIT_IR_WINDOW_OPS_TD

include "ir/base.td"

defvar Window = (ins DenseI64ArrayAttr:$stride, DenseI64ArrayAttr:$padding, DenseI64ArrayAttr:$dilation);

def ConvolutionOp : Plait_TensorOp<"convolution", [Gradient, Sharding, Primitive, Arithmetic]> {
  let summary = "A convolution in one to three dimensions, with the channels last";
  let description = [{
    `image` is [batch, positions..., channels], `features` [batch, positions..., outputs], and `weight` is PyTorch's
    [outputs, channels / groups, taps...], from which the number of groups follows. Along each axis, tap t of the
    features' position p reads the image at p × `stride` + t × `dilation` - `padding`, and zeros outside it.

    ```mlir
    !image = !plait.tensor<[2, 9, 4] f32>
    !weight = !plait.tensor<[6, 4, 3] f32>
    %features = plait.convolution %image, %weight {stride = array<i64: 2>, padding = array<i64: 1>, dilation = array<i64: 1>}
        : (!image, !weight) -> !plait.tensor<[2, 5, 6] f32>
    ```
  }];
  let arguments = !con((ins Tensor:$image, Tensor:$weight), Window);
  let results = (outs Tensor:$features);
}

def ConvolutionTransposeOp : Plait_TensorOp<"convolution_transpose", [Gradient, Sharding, Primitive, Arithmetic]> {
  let summary = "The gradient of the image of `convolution`, which is also a transposed convolution";
  let description = [{
    The three tensors and the attributes are those of `convolution`.

    ```mlir
    !features = !plait.tensor<[2, 5, 6] f32>
    !weight = !plait.tensor<[6, 4, 3] f32>
    %image = plait.convolution_transpose %features, %weight
        {stride = array<i64: 2>, padding = array<i64: 1>, dilation = array<i64: 1>}
        : (!features, !weight) -> !plait.tensor<[2, 9, 4] f32>
    ```
  }];
  let arguments = !con((ins Tensor:$features, Tensor:$weight), Window);
  let results = (outs Tensor:$image);
}

def ConvolutionWeightGradOp : Plait_TensorOp<"convolution_weight_grad", [Sharding, Primitive, Arithmetic]> {
  let summary = "The gradient of the weight of `convolution` or `convolution_transpose`";
  let description = [{
    The three tensors and the attributes are those of `convolution`.

    ```mlir
    !image = !plait.tensor<[2, 9, 4] f32>
    !features = !plait.tensor<[2, 5, 6] f32>
    %weight = plait.convolution_weight_grad %image, %features
        {stride = array<i64: 2>, padding = array<i64: 1>, dilation = array<i64: 1>}
        : (!image, !features) -> !plait.tensor<[6, 4, 3] f32>
    ```
  }];
  let arguments = !con((ins Tensor:$image, Tensor:$features), Window);
  let results = (outs Tensor:$weight);
}

defvar PoolWindow = !con((ins I32Attr:$dim, DenseI64ArrayAttr:$kernel), Window);

def MaxPoolOp : Plait_TensorOp<"max_pool", [Gradient, Sharding, Primitive]> {
  let summary = "The largest element of each window along one to three dimensions, and its position";
  let description = [{
    The windows move along `dim` and the dimensions after it, one for each number of `kernel`, as those of `convolution`
    do. Taps outside the `image` are left out. Of equal elements the first wins, and of NaNs the last. The i32 `indices`
    count through the pooled dimensions row by row. A window that meets nothing gives -inf and -1.

    ```mlir
    !image = !plait.tensor<[2, 9, 4] f32>
    %values, %indices = plait.max_pool %image
        {dim = 1 : i32, kernel = array<i64: 3>, stride = array<i64: 2>, padding = array<i64: 1>, dilation = array<i64: 1>}
        : (!image) -> (!plait.tensor<[2, 5, 4] f32>, !plait.tensor<[2, 5, 4] i32>)
    ```
  }];
  let arguments = !con((ins Tensor:$image), PoolWindow);
  let results = (outs Tensor:$values, Tensor:$indices);
}

def MaxPoolGradOp : Plait_TensorOp<"max_pool_grad", [Sharding, Primitive]> {
  let summary = "The gradient of `max_pool`: for each element, the sum of the `values` of the windows that chose it";
  let description = [{
    The three tensors and the attributes are those of `max_pool`.

    ```mlir
    !values = !plait.tensor<[2, 5, 4] f32>
    !indices = !plait.tensor<[2, 5, 4] i32>
    %image = plait.max_pool_grad %values, %indices
        {dim = 1 : i32, kernel = array<i64: 3>, stride = array<i64: 2>, padding = array<i64: 1>, dilation = array<i64: 1>}
        : (!values, !indices) -> !plait.tensor<[2, 9, 4] f32>
    ```
  }];
  let arguments = !con((ins Tensor:$values, Tensor:$indices), PoolWindow);
  let results = (outs Tensor:$image);
}

#endif
