# shellcheck shell=bash
# ./dev install, ./dev wheel and ./dev package.

# Puts the libraries that standard input lists into the folder $1, as hard links where the file
# system allows. Two names of one library stay one file, or it would be loaded twice.
copy_libraries() {
  local folder=$1 file real
  mkdir -p "$folder"
  while read -r file; do
    [[ -f $file ]] || continue
    real=$(realpath "$file")
    [[ -e $folder/${real##*/} ]] || ln "$real" "$folder/" 2>/dev/null || cp "$real" "$folder/"
    [[ -e $folder/${file##*/} ]] || ln -s "${real##*/}" "$folder/${file##*/}"
  done
}

# A plug-in that was built against the checkout's own PyTorch takes that with it.
copy_torch_libraries() {
  local libraries=$1 operators=$2 folder=$3
  {
    ldd "$libraries/libtorch.so" | sed -n 's|.* => \(/.*\) (0x.*|\1|p' | grep -F "$libraries/"
    # ldd leaves out a library's second name, and MKL opens its kernels while running.
    printf '%s\n' "$libraries"/lib{torch.so,gomp.so.1} "$libraries"/libmkl_{def,mc3,avx*,vml_*}.so.*
  } | copy_libraries "$folder"
  if [[ -f $operators ]]; then cp "$operators" "$folder/torchvision.so"; fi
}

install_torch_engine() {
  local folder=$1/lib/cotenant plugin=build/lib/cotenant/engine-torch.so libraries operators
  [[ ${COTENANT_PYTHON:-} != none && -f $plugin ]] || return 0
  { read -r libraries && read -r operators; } <build/torch/libraries.txt
  rm -rf "$folder/torch"
  install -m 755 "$plugin" "$folder/"
  if [[ $libraries == "$(realpath -m "$DEPS/python")"/* ]]; then
    copy_torch_libraries "$libraries" "$operators" "$folder/torch"
    {
      libraries_in "$folder/torch"
      if [[ -f $operators ]]; then realpath --relative-to="$DEPS/python" "$operators"; fi
    } | install_licenses python "$1"
  elif [[ $libraries == "$ROOT"/* ]]; then
    copy_torch_libraries "$libraries" "$operators" "$folder/torch"
    install_torch_wheel_licenses "$libraries/../.." "$1"
  fi
}

# All but the large libraries of PyTorch and CUDA.
install_core() {
  in_environment build cmake --install build --prefix "$1" >/dev/null
  # These come with debugging information, which is most of their size.
  in_environment build x86_64-conda-linux-gnu-strip --strip-debug \
    "$1"/lib/cotenant/lib{stdc++.so.6,jemalloc.so.2,gcc_s.so.1}
  rm -rf "${1:?}/$LICENSES"
  { libraries_in "$1/lib/cotenant" && build_inputs; } | install_licenses build "$1"
}

# Asked before the build, which takes minutes.
check_prefix() {
  local there=$1
  [[ -n $there ]] || refuse "install takes one folder: ./dev install PREFIX"
  until [[ -e $there ]]; do there=$(dirname "$there"); done
  [[ -d $there && -w $there ]] || refuse "cannot install under $1: $there is not a folder that you may write to"
}

install_under() {
  check_prefix "$1"
  build product
  install_core "$1"
  install_torch_engine "$1"
  if [[ -d build/lib/cotenant/cuda ]]; then
    rm -rf "$1/lib/cotenant/cuda"
    printf '%s\n' build/lib/cotenant/cuda/lib*.so* | copy_libraries "$1/lib/cotenant/cuda"
    libraries_in "$1/lib/cotenant/cuda" | install_licenses cuda "$1"
  fi
  echo "dev: installed $1/bin/cotenant" >&2
}

build_wheel() {
  local staged=$ROOT/build/wheel-files
  compile product
  need_environment package
  rm -rf build/wheel "$staged"
  install_core "$staged"
  in_environment package python packaging/pip/wheel_file.py "$staged" build/wheel
  rm -rf "$staged"
}

build_package() {
  local version
  compile product
  need_environment package
  version=$(build/bin/cotenant --version)
  # The index would keep the size and checksum of an earlier package of the same name.
  rm -rf build/conda/bld build/conda/*/{repodata.json,"cotenant-${version##* }"-*.conda}
  COTENANT_VERSION=${version##* } COTENANT_CHECKOUT=$ROOT COTENANT_DEPS=$DEPS \
    "$DEPS/package/bin/rattler-build" build --recipe packaging/conda/recipe.yaml \
    --output-dir build/conda --channel conda-forge --package-format conda:3 "$@" >&2
  chmod a+r build/conda/*/*.conda # It is written for its owner alone.
  echo "dev: build/conda is now a channel with cotenant in it" >&2
}
