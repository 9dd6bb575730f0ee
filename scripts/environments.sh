# shellcheck shell=bash
# The conda-forge environments that env/NAME.txt describe. They are made on first use, and again
# when that file changes.

DEPS=${COTENANT_DEPS:-$ROOT/.deps}

# Makes the environment $1 from the match specs that follow it.
create_environment() {
  local prefix=$1 tool
  shift
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
      return
    fi
  done
  command -v python3 >/dev/null || refuse "set-up needs micromamba, mamba, conda or python3"
  # When pip builds the wheel, it has installed py-rattler, and has hidden itself.
  local -x PYTHONPATH=$DEPS/bootstrap${PYTHONPATH:+:$PYTHONPATH}
  if ! python3 -c 'import rattler' 2>/dev/null; then
    python3 -m pip install --quiet --target "$DEPS/bootstrap" 'py-rattler>=0.25,<0.31'
  fi
  python3 "$ROOT/scripts/create_environment.py" "$prefix" "$@"
}

# Prints the field $2 of an installed package's record, the file $1.
record_field() {
  sed -n "s/^ \{1,4\}\"$2\": \"\(.*\)\",\?$/\1/p;T;q" "$1"
}

# A package's licences are only in the package cache, which may be emptied. So the environment $1
# keeps a copy, in .licenses/NAME-VERSION-BUILD/.
keep_licenses() {
  local record cached kept
  for record in "$1"/conda-meta/*.json; do
    cached=$(record_field "$record" extracted_package_dir)/info/licenses
    kept=$1/.licenses/$(basename "$record" .json)
    mkdir -p "$kept"
    if [[ -d $cached ]]; then cp -RL "$cached/." "$kept"; fi
  done
}

is_installed() {
  cmp -s "$ROOT/env/$1.txt" "$DEPS/$1/.installed" && [[ -d $DEPS/$1/.licenses ]]
}

# Two commands may need one environment at once. The second waits for the first to install it.
need_environment() {
  local prefix=$DEPS/$1 list=$ROOT/env/$1.txt specs
  is_installed "$1" && return
  mkdir -p "$DEPS"
  (
    flock 9
    is_installed "$1" && exit
    echo "dev: installing the $1 environment from conda-forge" >&2
    mapfile -t specs < <(grep -v -e '^#' -e '^$' "$list")
    rm -rf "$prefix"
    create_environment "$prefix" "${specs[@]}" >&2 9>&-
    keep_licenses "$prefix"
    cp "$list" "$prefix/.installed"
  ) 9>"$prefix.lock"
}

# Runs a command with the environment $1 first on the path, and nothing of an activated one.
in_environment() {
  env -u CFLAGS -u CXXFLAGS -u CPPFLAGS -u LDFLAGS -u PYTHONHOME -u PYTHONPATH \
    PYTHONNOUSERSITE=1 PATH="$DEPS/$1/bin:$PATH" "${@:2}"
}
