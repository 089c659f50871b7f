package keyring

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The ids are HKDF-SHA256 of the secrets, with no salt and the info "tierlog key id", from Python's hmac module.
const (
	firstID, firstSecret   = "973018a65ecc7c95", "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
	secondID, secondSecret = "b3d1e31040d4cc09", "202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f"

	firstLine  = firstID + " " + firstSecret + " 2026-01-31T09:00:00Z\n"
	secondLine = secondID + " " + secondSecret + " 2026-02-28T09:00:00Z\n"
	twoKeys    = "# a comment\n" + firstLine + secondLine
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keyring.txt")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func wantKeys(t *testing.T, r *Keyring, want ...string) {
	t.Helper()
	var got []string
	for _, key := range r.Keys() {
		got = append(got, key.ID)
	}
	if !slices.Equal(got, want) || r.Newest().ID != want[len(want)-1] {
		t.Errorf("the keys are %q, want %q with the last as the newest", got, want)
	}
}

func TestAKeyringIsReadAndAddedToAsUsersSaveIt(t *testing.T) {
	for name, text := range map[string]string{
		"as written":                twoKeys,
		"CRLF":                      strings.ReplaceAll(twoKeys, "\n", "\r\n"),
		"CR":                        strings.ReplaceAll(twoKeys, "\n", "\r"),
		"BOM":                       "\ufeff" + firstLine + secondLine,
		"upper case":                strings.ToUpper(twoKeys),
		"lower case":                strings.ToLower(twoKeys),
		"blank lines and indenting": strings.ReplaceAll(twoKeys, "\n", " \n\n \t\n  "),
		"tabs":                      strings.ReplaceAll(twoKeys, " ", "\t"),
		"no final newline":          strings.TrimSpace(twoKeys),
		"a comment at the very end": strings.TrimSpace(twoKeys) + " # rotated",
	} {
		t.Run(name, func(t *testing.T) {
			path := save(t, text)
			r, err := Open(path, func(err error) { t.Error(err) })
			must(t, err)
			wantKeys(t, r, firstID, secondID)
			added, err := Add(path)
			must(t, err)
			wantKeys(t, r, firstID, secondID, added.ID)
		})
	}
}

func TestAWrongFileIsRefusedUnchangedAndWithoutShowingASecret(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(twoKeys, secondSecret, "f"+secondSecret[1:], 1): "line 3: the secret is not that of key " + secondID,
		strings.Replace(twoKeys, secondSecret, secondSecret[:62], 1):    "line 3: the secret is not that of key " + secondID,
		strings.Replace(twoKeys, secondSecret, firstSecret, 1):          "line 3: the secret is not that of key " + secondID,
		strings.Replace(twoKeys, "2026-01-31T09:00:00Z", "31/1/26", 1):  "line 2: the time of key " + firstID,
		strings.Replace(twoKeys, " 2026", "\n2026", 1):                  "line 2: it is not a key's id, secret and time",
		firstSecret + " " + firstID + " 2026-01-31T09:00:00Z":           "line 1: it is not a key's id, secret and time",
		firstSecret: "line 1: it is not a key's id, secret and time",
		strings.Join(strings.Split(twoKeys, ""), "\x00"): "UTF-16",
		strings.Repeat(firstLine, 11000):                 "over 1 MiB",
	} {
		path := save(t, text)
		_, openErr := Open(path, nil)
		_, addErr := Add(path)
		for _, err := range []error{openErr, addErr} {
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), firstSecret[8:24]) || strings.Contains(err.Error(), secondSecret[8:24]) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if after, err := os.ReadFile(path); err != nil || string(after) != text {
			t.Errorf("the file for %q was changed: %v", want, err)
		}
	}
}

func TestAFileWithoutAKeyIsNoKeyring(t *testing.T) {
	for _, text := range []string{"", "\n", "# " + firstLine} {
		if _, err := Open(save(t, text), nil); err == nil || !strings.Contains(err.Error(), "has no key") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestASecretInPlaceOfThePathIsNotShown(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, path := range []string{twoKeys, firstLine, firstSecret} {
		_, openErr := Open(path, nil)
		_, addErr := Add(path)
		for _, err := range []error{openErr, addErr} {
			if err == nil || !strings.Contains(err.Error(), "in place of a file's path") || strings.Contains(err.Error(), firstSecret) {
				t.Errorf("got %v", err)
			}
		}
	}
}

func TestAKeyIsFoundOnceTheFileHasIt(t *testing.T) {
	path := save(t, firstLine)
	r, err := Open(path, nil)
	must(t, err)
	for _, lacking := range []*Keyring{r, nil} {
		if _, err := lacking.Find(secondID); !errors.Is(err, ErrMissing) || !strings.Contains(err.Error(), secondID) {
			t.Errorf("got %v", err)
		}
	}
	must(t, os.Rename(save(t, twoKeys), path))
	if key, err := r.Find(secondID); err != nil || key.ID != secondID {
		t.Errorf("after the file was replaced: %v", err)
	}
}

func TestAFileThatBreaksKeepsItsKeysAndWarnsOnce(t *testing.T) {
	for name, text := range map[string]string{"emptied": "", "half written": twoKeys[:len(twoKeys)-40]} {
		path := save(t, firstLine)
		var warnings []error
		r, err := Open(path, func(err error) { warnings = append(warnings, err) })
		must(t, err)
		must(t, os.WriteFile(path, []byte(text), 0o600))
		wantKeys(t, r, firstID)
		must(t, os.WriteFile(path, []byte(twoKeys), 0o600))
		wantKeys(t, r, firstID, secondID)
		if len(warnings) != 1 || !strings.Contains(warnings[0].Error(), "still using the keys") {
			t.Errorf("%s: the warnings are %q", name, warnings)
		}
	}
}

func TestOnlyAFileThatEveryUserCanReadGetsAWarning(t *testing.T) {
	for mode, want := range map[os.FileMode]int{0o600: 0, 0o440: 0, 0o644: 1} {
		path, got := save(t, firstLine), 0
		must(t, os.Chmod(path, mode))
		r, err := Open(path, func(error) { got++ })
		must(t, err)
		wantKeys(t, r, firstID)
		if got != want {
			t.Errorf("mode %o: %d warnings, want %d", mode, got, want)
		}
	}
}
