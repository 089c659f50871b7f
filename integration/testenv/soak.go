package testenv

import "os"

// Size chooses how much work a test does: soak under "make soak", which sets
// TESTENV_SOAK=1, and otherwise usual. A test asserts the same at either size.
func Size[T any](usual, soak T) T {
	if os.Getenv("TESTENV_SOAK") == "1" {
		return soak
	}
	return usual
}
