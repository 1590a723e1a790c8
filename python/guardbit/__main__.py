from _guardbit_launcher import main

main()
