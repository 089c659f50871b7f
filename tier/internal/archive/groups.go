package archive

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const (
	maxListedGroups = 100_000

	groupsDir     = "groups/"
	offsetsSuffix = ".json"
	ownerSuffix   = ".owner"
)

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

// groupOwner is groups/<SHA-256 of the name>.owner. It is no field of Group, which the first
// release would drop when it commits.
type groupOwner struct {
	Group string `json:"group"`
	User  string `json:"user"`
}

// GroupID is the part of a group's keys that stands for its name.
func GroupID(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(name))) }

func groupKey(name string) string { return groupsDir + GroupID(name) + offsetsSuffix }

func (s *Store) groupOwner(id string) document[groupOwner] {
	return document[groupOwner]{store: s, key: groupsDir + id + ownerSuffix, decode: func(data []byte) (*groupOwner, error) {
		owner, err := manifest.Unseal[groupOwner](data)
		if err == nil && GroupID(owner.Group) != id {
			return nil, errors.New("it belongs to another group")
		}
		return owner, err
	}}
}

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

// RewriteGroup stores a group again, without the offsets that omit accepts. That also renews its
// modification time. It does nothing if the group is not stored.
func (s *Store) RewriteGroup(ctx context.Context, name string, omit func(GroupOffset) bool) error {
	_, err := s.group(groupKey(name)).update(ctx, func(g Group) (Group, error) {
		if g.Sequence == 0 {
			return g, ErrUnchanged
		}
		return Group{Name: name, Sequence: g.Sequence + 1, Offsets: slices.DeleteFunc(slices.Clone(g.Offsets), omit)}, nil
	})
	return err
}

// GroupOwner returns the user who has claimed the group, or "".
func (s *Store) GroupOwner(ctx context.Context, name string) (string, error) {
	owner, err := s.groupOwner(GroupID(name)).read(ctx)
	return owner.User, err
}

// ClaimGroup makes user the group's owner unless it has one, and returns the owner.
func (s *Store) ClaimGroup(ctx context.Context, name, user string) (string, error) {
	owner, err := s.groupOwner(GroupID(name)).update(ctx, func(old groupOwner) (groupOwner, error) {
		if old.User != "" {
			return old, ErrUnchanged
		}
		return groupOwner{Group: name, User: user}, nil
	})
	return owner.User, err
}

// DeleteGroup deletes the offsets first, so that they are never left without their owner.
func (s *Store) DeleteGroup(ctx context.Context, name string) error {
	if err := s.bucket.Delete(ctx, groupKey(name)); err != nil {
		return err
	}
	return s.bucket.Delete(ctx, s.groupOwner(GroupID(name)).key)
}

// ListedGroup is what a listing shows of a group.
type ListedGroup struct {
	ID       string
	Modified time.Time
	Owned    bool
}

// ListGroups lists the groups whose id begins with prefix. If they are too many, it
// returns some of them together with an error.
func (s *Store) ListGroups(ctx context.Context, prefix string) ([]ListedGroup, error) {
	groups := map[string]ListedGroup{}
	for entry, err := range s.bucket.List(ctx, groupsDir+prefix, bucket.ListOptions{}) {
		if err != nil {
			return nil, err
		}
		suffix := path.Ext(entry.Key)
		if suffix != offsetsSuffix && suffix != ownerSuffix {
			continue
		}
		id := entry.Key[len(groupsDir) : len(entry.Key)-len(suffix)]
		g, seen := groups[id]
		if !seen && len(groups) == maxListedGroups {
			return slices.Collect(maps.Values(groups)), fmt.Errorf("groups/ has more than %d groups, too many to list", maxListedGroups)
		}
		g.ID, g.Owned = id, g.Owned || suffix == ownerSuffix
		if entry.ModTime.After(g.Modified) {
			g.Modified = entry.ModTime
		}
		groups[id] = g
	}
	return slices.Collect(maps.Values(groups)), nil
}

// GroupSummary is a group without its offsets. Its name is empty if it has been deleted.
type GroupSummary struct {
	Name, Owner string
	Topics      []string
}

// SummariseGroup reads a listed group.
func (s *Store) SummariseGroup(ctx context.Context, listed ListedGroup) (GroupSummary, error) {
	group, err := s.group(groupsDir + listed.ID + offsetsSuffix).read(ctx)
	var owner groupOwner
	if err == nil && listed.Owned {
		owner, err = s.groupOwner(listed.ID).read(ctx)
	}
	summary := GroupSummary{Name: cmp.Or(group.Name, owner.Group), Owner: owner.User}
	for _, o := range group.Offsets {
		if n := len(summary.Topics); n == 0 || summary.Topics[n-1] != o.Topic {
			summary.Topics = append(summary.Topics, o.Topic)
		}
	}
	return summary, err
}
