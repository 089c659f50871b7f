package logdir

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/magiconair/properties"

	"github.com/tierlog/tierlog/engine/internal/segment"
)

// ReadBrokerConfig returns the log directories that a broker's
// server.properties names: log.dirs, or else log.dir.
func ReadBrokerConfig(path string) ([]string, error) {
	data, _, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("broker config: %w", err)
	}
	props, err := parseProperties(data)
	if err != nil {
		return nil, fmt.Errorf("broker config %s: %w", path, err)
	}
	for _, key := range []string{"log.dirs", "log.dir"} {
		var dirs []string
		for dir := range strings.SplitSeq(props.GetString(key, ""), ",") {
			dir = strings.Trim(dir, " \t\r\n\f")
			if dir != "" {
				dirs = append(dirs, dir)
			}
		}
		if len(dirs) > 0 {
			return dirs, nil
		}
	}
	return nil, fmt.Errorf("broker config %s sets neither log.dirs nor log.dir: give the broker's server.properties, or the log directory itself", path)
}

// parseProperties reads as Kafka does: in ISO 8859-1, and leaving ${...} alone.
func parseProperties(data []byte) (*properties.Properties, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	// The library does not know a continued line that ends in CRLF.
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	loader := properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}
	return loader.LoadBytes(data)
}

// CheckTopicName returns an error unless Kafka would accept the name. A name
// that passes is safe as one element of a path or an object key.
func CheckTopicName(name string) error { return segment.CheckTopicName(name) }
