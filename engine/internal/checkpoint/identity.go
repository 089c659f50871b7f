package checkpoint

import (
	"encoding/base64"
	"errors"
	"strings"
)

// ParseTopicID reads partition.metadata. The id it returns is 22 characters of
// URL-safe base64, and so is safe in a path or an object key.
func ParseTopicID(data []byte) (string, error) {
	lines := splitLines(data)
	if len(lines) == 0 {
		return "", errors.New("line 1: the version is missing")
	}
	if lines[0].value("version") != "0" {
		return "", lines[0].unexpected(`"version: 0"`)
	}
	if len(lines) == 1 {
		return "", errors.New("line 2: the topic id is missing")
	}
	id := lines[1].value("topic_id")
	if uuid, err := base64.RawURLEncoding.DecodeString(id); err != nil || len(uuid) != 16 || len(id) != 22 {
		return "", lines[1].unexpected(`"topic_id:" and 22 characters of URL-safe base64`)
	}
	return id, nil
}

// value returns what follows "key:", or "" if the line has another key.
func (l line) value(key string) string {
	value, ok := strings.CutPrefix(l.text, key+":")
	if !ok {
		return ""
	}
	return strings.TrimSpace(value)
}

// FormatTopicID is the inverse of ParseTopicID.
func FormatTopicID(id string) []byte { return []byte("version: 0\ntopic_id: " + id) }

// ParseOwner reads an OwnerFile. It never fails.
func ParseOwner(data []byte) (string, error) { return strings.TrimSpace(string(data)), nil }
