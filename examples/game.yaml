# The shape of gpulet's "game": six LeNets read digits off a frame while a ResNet-50 recognises it.
# The profiles are made up. Try: cotenant plan examples/game.yaml
devices:
  - {kind: modelled, count: 4, units: 100, slice_sizes: [25, 50, 100]}
profiles: profiles.csv
models:
  - {name: lenet}
  - {name: resnet50}
pipelines:
  - name: game
    slo_ms: 95
    rate: 1500
    stages:
      - {name: scene, model: resnet50, inputs: {image: frame}}
      - {name: digit1, model: lenet, inputs: {image: crop1}}
      - {name: digit2, model: lenet, inputs: {image: crop2}}
      - {name: digit3, model: lenet, inputs: {image: crop3}}
      - {name: digit4, model: lenet, inputs: {image: crop4}}
      - {name: digit5, model: lenet, inputs: {image: crop5}}
      - {name: digit6, model: lenet, inputs: {image: crop6}}
