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

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const maxListedGroups = 100_000

// Group is groups/<SHA-256 of the name>.json.
type Group struct {
	Name string `json:"group"`
	// Sequence rises with each write, so that no ETag comes back.
	Sequence int64         `json:"sequence"`
	Offsets  []GroupOffset `json:"offsets"`
}

// GroupOffset is where a group goes on in one partition of one history.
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
	v, err := s.group(groupKey(name)).load(ctx, Version[Group]{})
	if v.Doc == nil {
		return nil, err
	}
	return v.Doc.Offsets, err
}

// CommitOffsets replaces the offsets of the given partitions and keeps the others.
func (s *Store) CommitOffsets(ctx context.Context, name string, offsets []GroupOffset) error {
	if !utf8.ValidString(name) {
		return fmt.Errorf("the group name %q is not UTF-8", name)
	}
	_, err := s.group(groupKey(name)).update(ctx, func(old Group) (Group, error) {
		// Compacting keeps the first of equals, so the newest must come first.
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

// GroupTopics maps each group to the topics that it has offsets for. Damaged
// documents are left out, and reported in an error beside the others.
func (s *Store) GroupTopics(ctx context.Context) (map[string][]string, error) {
	var keys []string
	for entry, err := range s.bucket.List(ctx, "groups/", bucket.ListOptions{}) {
		if err != nil {
			return nil, err
		}
		if len(keys) == maxListedGroups {
			return nil, fmt.Errorf("groups/ holds more than %d groups, too many to list", maxListedGroups)
		}
		if strings.HasSuffix(entry.Key, ".json") {
			keys = append(keys, entry.Key)
		}
	}
	names, topics, damage := make([]*string, len(keys)), make([][]string, len(keys)), make([]error, len(keys))
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(16)
	for i, key := range keys {
		loads.Go(func() error {
			v, err := s.group(key).load(ctx, Version[Group]{})
			if errors.Is(err, record.ErrCorrupt) {
				damage[i], err = err, nil
			}
			if v.Doc != nil {
				names[i] = new(v.Doc.Name)
				for _, o := range slices.CompactFunc(v.Doc.Offsets, func(a, b GroupOffset) bool { return a.Topic == b.Topic }) {
					topics[i] = append(topics[i], o.Topic)
				}
			}
			return err
		})
	}
	if err := loads.Wait(); err != nil {
		return nil, err
	}
	groups := map[string][]string{}
	for i, name := range names {
		if name != nil {
			groups[*name] = topics[i]
		}
	}
	return groups, errors.Join(damage...)
}
