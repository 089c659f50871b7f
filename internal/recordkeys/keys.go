// Package recordkeys reads the record keys that a command is given. No message has a key in it.
package recordkeys

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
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

// Keys are record keys, and where each was given.
type Keys struct {
	Bytes   [][]byte
	origins []origin
}

// origin is a line of a file or, with no file, a position among the --key flags.
type origin struct {
	file   string
	number int
}

func (o origin) String() string {
	if o.file == "" {
		return fmt.Sprintf("--key number %d", o.number)
	}
	return fmt.Sprintf("%s:%d", o.file, o.number)
}

// Origin says where the i-th key was given.
func (k *Keys) Origin(i int) string { return k.origins[i].String() }

// AddFlags adds the values of --key.
func (k *Keys) AddFlags(values []string, encoding Encoding) error {
	for i, text := range values {
		if err := k.add(text, origin{number: i + 1}, encoding); err != nil {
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
	before := len(k.Bytes)
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimPrefix(line, "\ufeff") // files that were joined have several
		trimmed := strings.TrimSpace(line)
		switch {
		case trimmed == "":
		case encoding == Text && trimmed != line:
			return fmt.Errorf("%s:%d: the key begins or ends with white space: remove that, or if it belongs to the key use --key or --key-encoding hex", name, i+1)
		default:
			if err := k.add(line, origin{name, i + 1}, encoding); err != nil {
				return err
			}
		}
	}
	if len(k.Bytes) == before {
		return fmt.Errorf("%s has no key: write one on each line", name)
	}
	return nil
}

func (k *Keys) add(text string, from origin, encoding Encoding) (err error) {
	key := []byte(text)
	switch encoding {
	case Hex:
		key, err = hex.DecodeString(strings.TrimSpace(text))
	case Base64:
		key, err = base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	}
	if err != nil { // its message would show a part of the key
		return fmt.Errorf("%s: the key is not %s: check it and --key-encoding", from, encoding)
	}
	if len(key) == 0 {
		return fmt.Errorf("%s: the key is empty", from)
	}
	k.Bytes, k.origins = append(k.Bytes, key), append(k.origins, from)
	return nil
}
