"""Works out what a run shows beside its verdict. Nothing here can pass or fail a row."""
