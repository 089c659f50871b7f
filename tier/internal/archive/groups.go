package archive

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const maxListedGroups = 100_000

// Group is groups/<SHA-256 of the name>.json.
type Group struct {
	Name string `json:"group"`
	// Sequence rises with each write, so that an ETag never repeats.
	Sequence int64         `json:"sequence"`
	Offsets  []GroupOffset `json:"offsets"`
}

// GroupOffset is a group's committed offset in one partition of one topic id.
type GroupOffset struct {
	Topic     string `json:"topic"`
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Metadata  []byte `json:"metadata,omitempty"`
}

func byPartition(a, b GroupOffset) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.TopicID, b.TopicID), cmp.Compare(a.Partition, b.Partition))
}

func groupKey(name string) string { return fmt.Sprintf("groups/%x.json", sha256.Sum256([]byte(name))) }

func (s *Store) group(key string) document[Group] {
	return document[Group]{store: s, key: key, decode: func(data []byte) (*Group, error) {
		g, err := manifest.Unseal[Group](data)
		if err == nil && groupKey(g.Name) != key {
			return nil, errors.New("it belongs to another group")
		}
		return g, err
	}}
}

// GroupOffsets returns what the group has committed, which may be nothing.
func (s *Store) GroupOffsets(ctx context.Context, name string) ([]GroupOffset, error) {
	group, err := s.group(groupKey(name)).read(ctx)
	return group.Offsets, err
}

// CommitOffsets replaces the offsets of the given partitions and keeps the others.
func (s *Store) CommitOffsets(ctx context.Context, name string, offsets []GroupOffset) error {
	if !utf8.ValidString(name) {
		return fmt.Errorf("the group name %q is not UTF-8", name)
	}
	_, err := s.group(groupKey(name)).update(ctx, func(old Group) (Group, error) {
		// CompactFunc keeps the first of equal elements, so the newest must come first.
		merged := slices.Concat(old.Offsets, offsets)
		slices.Reverse(merged)
		slices.SortStableFunc(merged, byPartition)
		merged = slices.CompactFunc(merged, func(a, b GroupOffset) bool { return byPartition(a, b) == 0 })
		if slices.EqualFunc(merged, old.Offsets, func(a, b GroupOffset) bool {
			return a.Offset == b.Offset && bytes.Equal(a.Metadata, b.Metadata)
		}) {
			return old, ErrUnchanged
		}
		return Group{Name: name, Sequence: old.Sequence + 1, Offsets: merged}, nil
	})
	return err
}

// GroupTopics maps each group to the topics that it has offsets for. If some groups are damaged,
// it returns the others together with an error.
func (s *Store) GroupTopics(ctx context.Context) (map[string][]string, error) {
	var keys []string
	for entry, err := range s.bucket.List(ctx, "groups/", bucket.ListOptions{}) {
		if err != nil {
			return nil, err
		}
		if len(keys) == maxListedGroups {
			return nil, fmt.Errorf("groups/ has more than %d groups, too many to list", maxListedGroups)
		}
		if strings.HasSuffix(entry.Key, ".json") {
			keys = append(keys, entry.Key)
		}
	}
	groups, damage, err := LoadEach(ctx, keys, func(ctx context.Context, key string) (*Group, error) {
		v, err := s.group(key).load(ctx, Version[Group]{})
		if v.Doc != nil { // keep one offset for each topic, to bound the memory
			v.Doc.Offsets = slices.Clone(slices.CompactFunc(v.Doc.Offsets, func(a, b GroupOffset) bool { return a.Topic == b.Topic }))
		}
		return v.Doc, err
	})
	if err != nil {
		return nil, err
	}
	topics := map[string][]string{}
	for _, group := range slices.DeleteFunc(groups, func(g *Group) bool { return g == nil }) {
		topics[group.Name] = nil
		for _, o := range group.Offsets {
			topics[group.Name] = append(topics[group.Name], o.Topic)
		}
	}
	return topics, damage
}
