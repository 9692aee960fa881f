import sys

from trainwarden_cli.main import main

sys.exit(main())
