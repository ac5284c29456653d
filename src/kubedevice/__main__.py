from kubedevice.cli import main

main()
