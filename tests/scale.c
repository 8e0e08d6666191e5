/* An XLA FFI handler that multiplies an f32 array by the attribute "factor", in memory order,
   and adds to each element its position in memory. */
#include "xla/ffi/api/c_api.h"

XLA_FFI_Error *scale(XLA_FFI_CallFrame *frame) {
  XLA_FFI_Metadata_Extension *extension = (XLA_FFI_Metadata_Extension *)frame->extension_start;
  if (extension && extension->extension_base.type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *metadata = extension->metadata;
    metadata->api_version.major_version = XLA_FFI_API_MAJOR;
    metadata->api_version.minor_version = XLA_FFI_API_MINOR;
    metadata->traits = 0;
    return 0;
  }
  XLA_FFI_Buffer *in = (XLA_FFI_Buffer *)frame->args.args[0];
  XLA_FFI_Buffer *out = (XLA_FFI_Buffer *)frame->rets.rets[0];
  float factor = *(float *)((XLA_FFI_Scalar *)frame->attrs.attrs[0])->value;
  int64_t size = 1;
  for (int64_t axis = 0; axis < in->rank; ++axis) size *= in->dims[axis];
  for (int64_t i = 0; i < size; ++i) ((float *)out->data)[i] = ((float *)in->data)[i] * factor + i;
  return 0;
}
