// RUN: stablehlo-opt %s | FileCheck %s
#line = loc("model.py":12:4)
module @layer attributes {mhlo.num_replicas = 1 : i32} {
  func.func public @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"} loc("x")) -> (tensor<2xf32> {jax.result_info = "sum"}) {
    %w = stablehlo.constant dense_resource<weights> : tensor<3xf32>
    %b = stablehlo.broadcast_in_dim %w, dims = [1] : (tensor<3xf32>) -> tensor<2x3xf32>
    %p = mhlo.multiply %x, %b : tensor<2x3xf32> loc("scale"(#line))
    %r = call @rows(%p) : (tensor<2x3xf32>) -> tensor<2xf32>
    return %r : tensor<2xf32>
  }
  func.func private @rows(%x: tensor<2x3xf32>) -> tensor<2xf32> {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %r = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
    return %r : tensor<2xf32>
  }
}
{-# dialect_resources: { builtin: { weights: "0x040000000000803F0000004000004040" } } #-}
