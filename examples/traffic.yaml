# The shape of gpulet's "traffic": SSD finds objects, and GoogLeNet and VGG-16 then classify them.
# The profiles are made up. Try: cotenant plan examples/traffic.yaml
devices:
  - {kind: modelled, count: 4, units: 100, slice_sizes: [25, 50, 100]}
profiles: profiles.csv
models:
  - {name: ssd}
  - {name: googlenet}
  - {name: vgg16}
pipelines:
  - name: traffic
    slo_ms: 136
    rate: 300
    stages:
      - {name: detect, model: ssd, inputs: {image: frame}}
      - {name: cars, model: googlenet, inputs: {image: detect/cars}}
      - {name: people, model: vgg16, inputs: {image: detect/people}}
