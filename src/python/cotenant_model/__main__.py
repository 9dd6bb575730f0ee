"""What a worker starts, by this file's path. Any Python 3 can read this much."""

import os
import sys

if __name__ == "__main__":
    if sys.version_info[:2] < (3, 9):  # noqa: UP036
        os.write(
            4,  # descriptors.NOTICES
            b"rit needs Python 3.9 or later, and "
            + os.fsencode(sys.executable + " is " + sys.version.split()[0])
            + b"; set $COTENANT_PYTHON to a newer one",
        )
        sys.exit(2)

    # This package's modules are not to hide a model's.
    package = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [os.path.dirname(package)] + [path for path in sys.path if path != package]
    is_packed = sys.argv[1:] == ["--packed"]
    del sys.argv[1:]
    if not is_packed:
        from cotenant_model.keeper import fork_interpreter

        fork_interpreter()  # Before the other imports, so that the keeper stays small.
    from cotenant_model.startup import main

    main(is_packed)
