# For rattler-build; `./dev package` runs it. It packages the checkout that it lies in.
#
# The package keeps its libraries to itself, in lib/cotenant. Depending on one protobuf would keep it
# out of most environments that have PyTorch, which pins another.
package:
  name: cotenant
  version: ${{ env.get("COTENANT_VERSION") }}

build:
  number: 0
  string: "0"
  script:
    - >-
      env -i HOME="${{ env.get("HOME") }}" PATH="${{ env.get("PATH") }}"
      COTENANT_DEPS="${{ env.get("COTENANT_DEPS", default="") }}" COTENANT_PYTHON=none
      COTENANT_CUDA="${{ env.get("COTENANT_CUDA", default="") }}"
      "${{ env.get("COTENANT_CHECKOUT") }}/dev" install "$PREFIX"
    - cp -R "$PREFIX"/share/doc/cotenant/{LICENSE,licenses} .
  dynamic_linking:
    binary_relocation: false
  prefix_detection:
    ignore_binary_files: true

requirements:
  run:
    - __glibc >=2.28

tests:
  - script:
      - cotenant --version
      - cotenant doctor --json
      - cotenant plan "$PREFIX/share/doc/cotenant/examples/traffic.yaml"

about:
  summary: Serves models within their SLOs, and gives what is left to training
  license: Apache-2.0
  license_file: [LICENSE, licenses/]
