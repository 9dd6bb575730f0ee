# shellcheck shell=bash
# The licences of what an installation bundles, from the conda packages that it came in.

LICENSES=share/doc/cotenant/licenses

# GCC's packages have no licence files of their own. The compiler installs the text of the runtime
# library exception, and binutils has that of the GPL.
copy_gcc_licenses() {
  cp "$DEPS"/build/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION \
    "$DEPS"/build/.licenses/binutils_impl_*/COPYING3 "$1/"
}

# Gives the installation $2 the licences of each package of the environment $1 that has one of the
# files that standard input lists, by their paths in that environment.
install_licenses() {
  local prefix=$DEPS/$1 records record package folder license
  records=("$prefix"/conda-meta/*.json)
  mapfile -t records < <(sed 's/.*/"&"/' | grep -lFf - "${records[@]}")
  for record in "${records[@]}"; do
    package=$(basename "$record" .json)
    folder=$2/$LICENSES/${package%-*}
    license=$(record_field "$record" license)
    mkdir -p "$folder"
    cp -R "$prefix/.licenses/$package/." "$folder"
    if [[ $license == *GCC-exception* ]]; then copy_gcc_licenses "$folder"; fi
    printf 'Package: conda-forge::%s\nLicense: %s\n' "$package" "$license" >"$folder/PACKAGE"
  done
}

# Gives the installation $2 the licences of pip's PyTorch and torchvision in the folder $1.
install_torch_wheel_licenses() {
  local info folder
  for info in "$1"/torch{,vision}-*.dist-info; do
    [[ -d $info ]] || continue
    folder=$2/$LICENSES/$(basename "$info" .dist-info)
    mkdir -p "$folder"
    find "$info" \( -name 'LICENSE*' -o -name 'NOTICE*' \) -exec cp --backup=numbered {} "$folder/" \;
  done
}

# Prints lib/NAME for each library in the folder $1.
libraries_in() {
  find "$1" -maxdepth 1 -name 'lib*.so*' -printf 'lib/%f\n'
}

# Prints the headers and libraries of the build environment that the product was made from. These
# are all that can have been compiled or linked into it.
build_inputs() {
  local ninja=(in_environment build ninja -C build -t) objects
  mapfile -t objects < <("${ninja[@]}" inputs product | grep '\.o$')
  {
    "${ninja[@]}" inputs product | grep '\.a$'
    in_environment build g++ -print-libgcc-file-name
    "${ninja[@]}" deps "${objects[@]}" | sed -n 's/^    //p'
  } | sort -u | (cd build && xargs -d '\n' realpath -m --relative-base="$DEPS/build") | grep -v '^/'
}
