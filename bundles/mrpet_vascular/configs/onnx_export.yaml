# Arguments for `python -m monai.bundle onnx_export --args_file configs/onnx_export.yaml`.
net_id: network_def
filepath: models/model.onnx
ckpt_file: models/model.pt
config_file: configs/inference.yaml
meta_file: configs/metadata.json
input_shape: [1, 2, 13, 18, 23]  # the traced example; the exported model accepts any size
use_trace: true
converter_kwargs:
  dynamo: false
  opset_version: 18
  input_names: [image]
  output_names: [pred]
  dynamic_axes: {image: {2: x, 3: y, 4: z}}
