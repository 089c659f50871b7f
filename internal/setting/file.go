package setting

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	fileprovider "github.com/knadh/koanf/providers/file"
	"github.com/knadh/koanf/v2"
	"go.yaml.in/yaml/v3"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

// file is a loaded --config. Every scalar in it is a string.
type file struct {
	path  string
	tree  *koanf.Koanf
	lines map[string]int // of the top-level keys
}

func readFile(path string) (*file, error) {
	// The usual delimiter, a dot, would split topic names.
	f := &file{path: path, tree: koanf.New("\x00"), lines: map[string]int{}}
	err := f.tree.Load(fileprovider.Provider(path), textParser{f.lines})
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return f, err
}

func (f *file) origin(key string) string { return fmt.Sprintf("%s:%d: %s", f.path, f.lines[key], key) }

func (f *file) settings(known catalog) ([]setting, error) {
	var settings []setting
	top := f.tree.Raw()
	for _, key := range slices.Sorted(maps.Keys(top)) {
		s := setting{name: key, origin: f.origin(key)}
		switch {
		case known.sections[key]:
			continue
		case key == fileFlag:
			return nil, fmt.Errorf("%s: one file cannot include another", s.origin)
		case known.flags[key] == nil:
			valid := slices.AppendSeq(slices.Collect(maps.Keys(known.flags)), maps.Keys(known.sections))
			return nil, fmt.Errorf("%s:%d: unknown key %q: %s", f.path, f.lines[key], key, Suggest(key, valid, "", "the keys are the names of flags"))
		}
		items, isList := top[key].([]any)
		if !isList {
			items = []any{top[key]}
		}
		for _, item := range items {
			text, ok := item.(string)
			if !ok && item != nil {
				return nil, fmt.Errorf("%s takes plain text, not a nested structure", s.origin)
			}
			if text != "" {
				s.values = append(s.values, text)
			}
		}
		settings = append(settings, s)
	}
	return settings, nil
}

// Section decodes a key that DeclareSection named into a pointer to a struct,
// slice or map, and leaves it alone if the key is absent. Fields are matched by
// their `koanf` tags, and a key with no field is an error. Scalars arrive as
// strings: parse them with Size, Duration and the other values of this package.
// A single one may stand for a list of strings.
func (s *Settings) Section(name string, into any) error {
	if s.file == nil || !s.file.tree.Exists(name) {
		return nil
	}
	strict := koanf.UnmarshalConf{DecoderConfig: &mapstructure.DecoderConfig{ErrorUnused: true, DecodeHook: scalarAsList, Result: into}}
	if err := s.file.tree.UnmarshalWithConf(name, into, strict); err != nil {
		return fmt.Errorf("%s: %w", s.file.origin(name), err)
	}
	return nil
}

func scalarAsList(from, to reflect.Value) (any, error) {
	if from.Kind() == reflect.String && to.Type() == reflect.TypeFor[[]string]() {
		return []string{from.String()}, nil
	}
	return from.Interface(), nil
}

// textParser is a koanf.Parser for YAML that keeps scalars as they were typed.
// YAML's own typing would turn a topic named 007 into 7.
type textParser struct {
	lines map[string]int
}

func (textParser) Marshal(map[string]any) ([]byte, error) { return nil, errors.ErrUnsupported }

func (p textParser) Unmarshal(data []byte) (map[string]any, error) {
	var top map[string]any
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return top, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w; look there or just above for a tab, a no-break space or a ``` line, and put a value that begins with * or [ in quotes", err)
		}
		root := document.Content[0]
		switch {
		case root.Tag == "!!null":
			continue
		case root.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: expected lines such as \"archive: s3://bucket/prefix\"", root.Line)
		case top != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins: remove the --- above it", root.Line)
		}
		if err := keepText(root, strings.Split(string(data), "\n")); err != nil {
			return nil, err
		}
		if err := root.Decode(&top); err != nil {
			return nil, err
		}
		for pair := range slices.Chunk(root.Content, 2) {
			p.lines[pair[0].Value] = pair[0].Line
		}
	}
}

func keepText(n *yaml.Node, lines []string) error {
	switch {
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		return tagError(n.Line, n.Tag)
	case hasBareTag(n, lines):
		return tagError(n.Line, "!")
	case n.Kind != yaml.ScalarNode, n.Tag == "!!merge", n.Value == "":
	case n.Tag == "!!null":
		return fmt.Errorf("line %d: %s may mean no value or that text: leave it out, or put it in quotes", n.Line, n.Value)
	default:
		n.Tag = "!!str"
	}
	for _, child := range n.Content {
		if err := keepText(child, lines); err != nil {
			return err
		}
	}
	return nil
}

// hasBareTag finds the ! of "! audit", of which the parser keeps no trace.
func hasBareTag(n *yaml.Node, lines []string) bool {
	if n.Kind != yaml.ScalarNode || n.Line > len(lines) {
		return false
	}
	line := []rune(lines[n.Line-1])
	return n.Column <= len(line) && strings.HasPrefix(string(line[n.Column-1:]), "! ")
}

func tagError(line int, tag string) error {
	return fmt.Errorf("line %d: YAML takes %s for a tag and drops it. For topics, %w. Other text that begins with ! needs quotes", line, tag, topicpattern.ErrNegated)
}
