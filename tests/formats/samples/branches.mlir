func.func @pick(%i: tensor<i32>, %t: tuple<tensor<4xf32>, tuple<tensor<4xf32>>>) -> (tensor<4xf32>, tensor<2xi32>) {
  %x = stablehlo.get_tuple_element %t[0] : (tuple<tensor<4xf32>, tuple<tensor<4xf32>>>) -> tensor<4xf32>
  %r = "stablehlo.case"(%i) ({
    %two = stablehlo.constant dense<2.0> : tensor<f32>
    %y = chlo.broadcast_multiply %x, %two : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
    stablehlo.return %y : tensor<4xf32>
  }, {
    %y = stablehlo.composite "my.erf" %x {composite_attributes = {order = 2 : i64}, decomposition = @erf} : (tensor<4xf32>) -> tensor<4xf32>
    stablehlo.return %y : tensor<4xf32>
  }) : (tensor<i32>) -> tensor<4xf32>
  %values, %places = chlo.top_k(%r, k = 2) : tensor<4xf32> -> (tensor<2xf32>, tensor<2xi32>)
  return %r, %places : tensor<4xf32>, tensor<2xi32>
}
func.func private @erf(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = chlo.erf %x : tensor<4xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
