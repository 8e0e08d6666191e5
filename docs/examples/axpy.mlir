// a * x + y
func.func @main(%a: tensor<f32>, %x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %scale = stablehlo.broadcast_in_dim %a, dims = [] : (tensor<f32>) -> tensor<3xf32>
  %scaled = stablehlo.multiply %scale, %x : tensor<3xf32>
  %sum = stablehlo.add %scaled, %y : tensor<3xf32>
  return %sum : tensor<3xf32>
}
