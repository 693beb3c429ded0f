"""The script that is run. Its interpreter is isolated, and so has to be shown where the package is."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.abspath(f"{__file__}/../../../../.."))
    from cloudpulse.agent.launch.relay.program import main

    main(sys.argv[1:])
