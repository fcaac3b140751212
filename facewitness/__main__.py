from facewitness.cli import main

raise SystemExit(main())
