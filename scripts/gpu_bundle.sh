# shellcheck shell=bash
# ./dev gpu-bundle: the GPU check, with all of cotenant that it needs, for a host that is offline.

make_gpu_bundle() {
  local name=cotenant-gpu-check limit=$((60 << 20)) size
  local archive=build/$name.tar.gz folder=build/bundle/$name
  rm -rf build/bundle "$archive"
  # The harness looks for the program in build/bin. The plug-in is built on that host.
  compile product
  install_core "$ROOT/$folder/build"
  cp --parents gpu_check/*.py gpu_check/pytorch/*.py harness/*.py "$folder/"
  cp gpu_check/check.sh "$folder/check"
  cp docs/guides/gpu-check.md "$folder/README.md"
  tar --create --directory build/bundle --owner=0 --group=0 "$name" | gzip -3 >"$archive.part"
  rm -rf build/bundle
  size=$(stat --format=%s "$archive.part")
  if ((size >= limit)); then
    echo "dev: the archive has $((size >> 20)) MiB, and may have $((limit >> 20))" >&2
    return 1
  fi
  mv "$archive.part" "$archive"
  echo "dev: $((size >> 20)) MiB; on the GPU's host, run: tar xf $name.tar.gz && $name/check" >&2
  echo "$ROOT/$archive"
}
