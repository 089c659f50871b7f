package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Inventory compares topic.json with the objects in the topic's directory. A writer lists a
// partition in topic.json before it archives any of its records. So a partition that has records
// and is not listed shows that topic.json is lost or outdated.
type Inventory struct {
	name string
	// Doc is nil if there is no topic.json.
	Doc *Topic
	// Unlisted are the partitions that have been written to, and that Doc lacks.
	Unlisted []ID
}

// Inventory compares doc, which may be nil, with the topic's directory. It makes
// one listing, and one more for each history, unless it finds an unlisted partition.
func (s *Store) Inventory(ctx context.Context, name string, doc *Topic) (Inventory, error) {
	ids, err := s.PartitionDirs(ctx, name, doc)
	if err != nil {
		return Inventory{}, err
	}
	ids = slices.DeleteFunc(ids, doc.Lists)
	written := make([]bool, len(ids))
	err = Each(ctx, parallelLookups, ids, func(ctx context.Context, i int, id ID) (err error) {
		written[i], err = s.Partition(id).writtenTo(ctx)
		return err
	})
	if err != nil {
		return Inventory{}, err
	}
	if slices.Contains(written, true) {
		// Another writer may have listed them since doc was read.
		doc, err = s.Topic(ctx, name)
		if err != nil {
			return Inventory{}, err
		}
	}
	inventory := Inventory{name: name, Doc: doc}
	for i, id := range ids {
		if written[i] && !doc.Lists(id) {
			inventory.Unlisted = append(inventory.Unlisted, id)
		}
	}
	return inventory, nil
}

// InventoryFor is Inventory for a writer of the given partitions of one topic. It makes no listing
// if topic.json lists them all, or marks their history as removed.
func (s *Store) InventoryFor(ctx context.Context, ids []ID) (Inventory, error) {
	name := ids[0].Topic
	doc, err := s.Topic(ctx, name)
	if err != nil || !slices.ContainsFunc(ids, func(id ID) bool { return !doc.Lists(id) && !doc.Removed(id.TopicID) }) {
		return Inventory{name: name, Doc: doc}, err
	}
	return s.Inventory(ctx, name, doc)
}

// CheckedTopic returns topic.json, or nil for a topic that was never archived. A
// topic.json that is lost or outdated is an error.
func (s *Store) CheckedTopic(ctx context.Context, name string) (*Topic, error) {
	doc, err := s.Topic(ctx, name)
	if err != nil {
		return nil, err
	}
	if sequence, _ := s.complete.Load(name); doc != nil && sequence == doc.Sequence {
		return doc, nil
	}
	inventory, err := s.Inventory(ctx, name, doc)
	if errors.Is(err, bucket.ErrDenied) && doc != nil {
		return doc, nil // reading a topic by name must not need the right to list
	}
	if err := cmp.Or(err, inventory.Check()); err != nil {
		return nil, err
	}
	if inventory.Doc != nil {
		s.complete.Store(name, inventory.Doc.Sequence)
	}
	return inventory.Doc, nil
}

// Known reports whether a partition was archived before, and so must have a manifest.
func (v Inventory) Known(id ID) bool { return v.Doc.Lists(id) || slices.Contains(v.Unlisted, id) }

// Check reports the unlisted partitions as damage, except those that the caller is about to list
// again. A writer that would list only some of them must not write topic.json, because the result
// would look like the whole topic.
func (v Inventory) Check(relisting ...ID) error {
	hidden := slices.DeleteFunc(slices.Clone(v.Unlisted), func(id ID) bool { return slices.Contains(relisting, id) })
	if len(hidden) == 0 {
		return nil
	}
	which := fmt.Sprintf("partition %d of topic id %s", hidden[0].Partition, hidden[0].TopicID)
	if len(hidden) > 1 {
		which += fmt.Sprintf(" (and %d more)", len(hidden)-1)
	}
	if v.Doc == nil {
		return Damaged(topicKey(v.name), fmt.Errorf("it is missing, though %s was archived", which))
	}
	return Damaged(topicKey(v.name), fmt.Errorf("it is outdated, since it lacks %s, which was archived", which))
}

// PartitionDirs returns, in order, the partitions that have a directory, except in histories that
// doc marks as removed.
func (s *Store) PartitionDirs(ctx context.Context, name string, doc *Topic) ([]ID, error) {
	topicIDs, err := s.subdirs(ctx, topicsDir+name+"/")
	if err != nil {
		return nil, err
	}
	var ids []ID
	for _, topicID := range topicIDs {
		if (ID{Topic: name, TopicID: topicID}).Check() != nil || doc.Removed(topicID) {
			continue
		}
		dirs, err := s.subdirs(ctx, topicsDir+name+"/"+topicID+"/")
		if err != nil {
			return nil, err
		}
		for _, dir := range dirs {
			if number, err := strconv.ParseUint(dir, 10, 31); err == nil && strconv.FormatUint(number, 10) == dir {
				ids = append(ids, ID{Topic: name, TopicID: topicID, Partition: int32(number)})
			}
		}
	}
	slices.SortFunc(ids, ID.Compare)
	return ids, nil
}

// subdirs returns the names of the directories in dir.
func (s *Store) subdirs(ctx context.Context, dir string) (dirs []string, _ error) {
	names, err := s.children(ctx, dir)
	for _, name := range names {
		if name, isDir := strings.CutSuffix(name, "/"); isDir {
			dirs = append(dirs, name)
		}
	}
	return dirs, err
}

// writtenTo says whether the partition has more than the empty manifest that a
// writer makes before it lists the partition.
func (p Partition) writtenTo(ctx context.Context) (bool, error) {
	head, err := p.Load(ctx, Head{})
	switch {
	case errors.Is(err, record.ErrCorrupt):
		return true, nil
	case err != nil:
		return false, err
	case head.Doc != nil && (head.Doc.End > head.Doc.Start || head.Doc.Floor > 0):
		return true, nil
	}
	for entry, err := range p.Bucket().List(ctx, p.Dir(), bucket.ListOptions{}) {
		if err != nil {
			return false, err
		}
		name, isLog := strings.CutSuffix(strings.TrimPrefix(entry.Key, p.Dir()), ".log")
		if _, _, ours := manifest.ParseObjectName(name); ours && isLog {
			return true, nil
		}
		if _, isNote := p.ParseNote(entry.Key); isNote {
			return true, nil
		}
	}
	return false, nil
}
