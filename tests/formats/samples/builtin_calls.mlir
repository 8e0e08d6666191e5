func.func @main(%a: tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<2xf32>, tensor<2xi32>, tensor<3x2xf32>) {
  %packed, %taus = stablehlo.custom_call @Qr(%a) : (tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<3xf32>)
  %q = stablehlo.custom_call @ProductOfElementaryHouseholderReflectors(%packed, %taus) : (tensor<3x3xf32>, tensor<3xf32>) -> tensor<3x3xf32>
  %vectors, %values = stablehlo.custom_call @Eigh(%a) {backend_config = "1,1,15,1e-6"} : (tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<3xf32>)
  %top, %places = stablehlo.custom_call @mhlo.topk(%values) {mhlo.attributes = {k = 2 : i64}, mhlo.version = 1 : i64} : (tensor<3xf32>) -> (tensor<2xf32>, tensor<2xi32>)
  %columns = stablehlo.iota dim = 1 : tensor<3x3xi32>
  %low = stablehlo.constant dense<-9.0> : tensor<f32>
  %none = stablehlo.constant dense<-1> : tensor<i32>
  %near:2 = stablehlo.custom_call @ApproxTopK(%a, %columns, %low, %none) {called_computations = [@greater], mhlo.backend_config = {aggregate_to_topk = true, is_fallback = true, recall_target = 0.95 : f32, reduction_dim = 1 : i64, reduction_input_size_override = -1 : i64, top_k = 2 : i64}} : (tensor<3x3xf32>, tensor<3x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<3x2xf32>, tensor<3x2xi32>)
  return %q, %top, %places, %near#0 : tensor<3x3xf32>, tensor<2xf32>, tensor<2xi32>, tensor<3x2xf32>
}
func.func private @greater(%x: tensor<f32>, %y: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
  %0 = stablehlo.compare GT, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %0 : tensor<i1>
}
