package config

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
)

// ErrYAMLTag matches the error for an unquoted value that begins with "!".
var ErrYAMLTag = errors.New("text that begins with ! needs quotes")

// ReadFile returns the top-level keys of a YAML file, sorted by name. Every scalar
// stays the text that was typed.
func ReadFile(path string) ([]Entry, error) {
	// The usual delimiter, a dot, would split topic names.
	tree, lines := koanf.New("\x00"), map[string]int{}
	err := tree.Load(fileprovider.Provider(path), textParser{lines})
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var entries []Entry
	top := tree.Raw()
	for _, key := range slices.Sorted(maps.Keys(top)) {
		entries = append(entries, Entry{key, fmt.Sprintf("%s:%d: %s", path, lines[key], key), top[key]})
	}
	return entries, nil
}

// Values returns the entry's text, or the items of its list, without empty ones.
func (e Entry) Values() (values []string, _ error) {
	items, isList := e.value.([]any)
	if !isList {
		items = []any{e.value}
	}
	for _, item := range items {
		text, ok := item.(string)
		if !ok && item != nil {
			return nil, fmt.Errorf("%s takes plain text, not a nested structure", e.Origin)
		}
		if text != "" {
			values = append(values, text)
		}
	}
	return values, nil
}

// Decode stores a nested value, such as prune-rules, in the struct, slice or map
// that into points to. Fields are matched by their `yaml` tags, and a key with no
// field is an error. Scalars are strings, and one string is accepted for a list.
func (e Entry) Decode(into any) error {
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{TagName: "yaml", ErrorUnused: true, DecodeHook: scalarAsList, Result: into})
	if err != nil {
		return err
	}
	if err := decoder.Decode(e.value); err != nil {
		return fmt.Errorf("%s: %w", e.Origin, err)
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
	lines map[string]int // receives the line of each top-level key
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

// keepText makes every scalar under n a string, and refuses text that YAML would drop.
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

// hasBareTag finds the ! of "! audit", which the parser drops silently.
func hasBareTag(n *yaml.Node, lines []string) bool {
	if n.Kind != yaml.ScalarNode || n.Line > len(lines) {
		return false
	}
	line := []rune(lines[n.Line-1])
	return n.Column <= len(line) && strings.HasPrefix(string(line[n.Column-1:]), "! ")
}

func tagError(line int, tag string) error {
	return fmt.Errorf("line %d: YAML takes %s for a tag and drops it: %w", line, tag, ErrYAMLTag)
}
