"""The plug-in against stock max-autotune, each compile in a process of its own."""
