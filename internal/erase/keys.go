// Package erase reads the keys that the erase command is given, and words what it could not reach.
// No message has a key in it.
package erase

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// maxFileSize has room for millions of keys.
const maxFileSize = 256 << 20

// Encoding is how a key is written.
type Encoding string

// The encodings. Text is the key's own bytes.
const (
	Text   Encoding = "text"
	Hex    Encoding = "hex"
	Base64 Encoding = "base64"
)

// Keys are the keys to erase, and where each was given.
type Keys struct {
	Bytes [][]byte
	// lines has each key's line in the file, or else its negative position among the --key flags.
	lines []int
	file  string
}

// origin names the i-th key.
func (k *Keys) origin(i int) string {
	if k.lines[i] < 0 {
		return fmt.Sprintf("--key number %d", -k.lines[i])
	}
	return fmt.Sprintf("%s:%d", k.file, k.lines[i])
}

// AddFlags adds the values of --key.
func (k *Keys) AddFlags(values []string, encoding Encoding) error {
	for i, text := range values {
		if err := k.add(text, -i-1, encoding); err != nil {
			return err
		}
	}
	return nil
}

// AddFile adds a key for each line that is not blank.
func (k *Keys) AddFile(name string, r io.Reader, encoding Encoding) error {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	switch {
	case err != nil:
		return err
	case len(data) > maxFileSize:
		return fmt.Errorf("%s is over 256 MiB: split it, and erase each part", name)
	case bytes.IndexByte(data, 0) >= 0 || !utf8.Valid(data):
		return fmt.Errorf("%s is not UTF-8 text: save it as UTF-8, or write binary keys for --key-encoding hex", name)
	}
	k.file = name
	before := len(k.Bytes)
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(data))
	for i, line := range strings.Split(text, "\n") {
		trimmed := strings.TrimSpace(line)
		switch {
		case trimmed == "":
		case encoding == Text && trimmed != line:
			return fmt.Errorf("%s:%d: the key begins or ends with white space: remove that, or if it belongs to the key use --key or --key-encoding hex", name, i+1)
		default:
			if err := k.add(line, i+1, encoding); err != nil {
				return err
			}
		}
	}
	if len(k.Bytes) == before {
		return fmt.Errorf("%s has no key: write one on each line", name)
	}
	return nil
}

func (k *Keys) add(text string, line int, encoding Encoding) (err error) {
	key := []byte(text)
	switch encoding {
	case Hex:
		key, err = hex.DecodeString(strings.TrimSpace(text))
	case Base64:
		key, err = base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	}
	if err != nil { // its message would show a part of the key
		err = fmt.Errorf("it is not %s", encoding)
	} else if len(key) == 0 {
		err = errors.New("it is empty")
	}
	k.Bytes, k.lines = append(k.Bytes, key), append(k.lines, line)
	if err != nil {
		return fmt.Errorf("%s: %w", k.origin(len(k.lines)-1), err)
	}
	return nil
}
