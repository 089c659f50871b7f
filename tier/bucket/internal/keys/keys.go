// Package keys says which object keys are valid. The rule is the same for every
// driver, so that an archive can be copied between a directory and a bucket.
package keys

import (
	"fmt"
	"io/fs"
	"strings"
	"unicode"
)

// Check refuses a key that a file system or an HTTP server could confuse with another.
func Check(key string) error {
	if !valid(key) {
		return fmt.Errorf(`%q is not a valid key: it must be UTF-8 with no control character and no empty, "." or ".." element`, key)
	}
	return nil
}

// CheckPrefix refuses a prefix that no valid key begins with.
func CheckPrefix(prefix string) error {
	if !valid(prefix + "x") {
		return fmt.Errorf("%q is not the beginning of a valid key", prefix)
	}
	return nil
}

func valid(key string) bool {
	return key != "." && fs.ValidPath(key) && !strings.ContainsFunc(key, unicode.IsControl)
}
