from common.deploy.command import main

raise SystemExit(main())
