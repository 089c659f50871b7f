package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const (
	tieringKey = "tiering.json"
	// tieredKey is an empty object, written after the first policy. It tells a lost tiering.json
	// from an archive that never had one.
	tieredKey = "tiered"
)

// Tiering is tiering.json. It has every topic's policy, so that one conditional GET follows them all.
type Tiering struct {
	Sequence int64                    `json:"sequence"`
	Topics   map[string]TieringPolicy `json:"topics"`
}

// TieringPolicy is described by tier.TieringPolicy.
type TieringPolicy struct {
	TopicID          string  `json:"topicId"`
	LocalRetentionMs int64   `json:"localRetentionMs"`
	RetentionMs      string  `json:"retentionMs"`
	Overridden       bool    `json:"overridden,omitempty"`
	LogStarts        []int64 `json:"logStarts,omitempty"`
}

func (s *Store) tiering() document[Tiering] {
	return document[Tiering]{store: s, key: tieringKey, decode: manifest.Unseal[Tiering]}
}

// TieringPolicies returns the policies by topic name. The map is shared.
func (s *Store) TieringPolicies(ctx context.Context) (map[string]TieringPolicy, error) {
	v, err := s.tiering().load(ctx, *cmp.Or(s.lastTiering.Load(), &Version[Tiering]{}))
	if err == nil && v.Doc == nil {
		_, _, err = bucketio.ReadAll(ctx, s.bucket, tieredKey, bucket.GetOptions{}, 0)
		if errors.Is(err, bucket.ErrNotFound) {
			return nil, nil
		} else if err == nil { // the first policy may have been written since the first GET
			v, err = s.tiering().load(ctx, Version[Tiering]{Doc: &Tiering{}})
		}
	}
	if err != nil {
		return nil, err
	}
	s.lastTiering.Store(&v)
	return v.Doc.Topics, nil
}

// UpdateTieringPolicies stores what change makes of a copy of the policies. It replaces a
// tiering.json that is missing, and refuses one that is damaged.
func (s *Store) UpdateTieringPolicies(ctx context.Context, change func(map[string]TieringPolicy)) error {
	_, err := s.tiering().update(ctx, func(old Tiering) (Tiering, error) {
		policies := map[string]TieringPolicy{}
		maps.Copy(policies, old.Topics)
		change(policies)
		if old.Sequence > 0 && reflect.DeepEqual(policies, old.Topics) {
			return old, ErrUnchanged
		}
		return Tiering{Sequence: old.Sequence + 1, Topics: policies}, nil
	})
	if err == nil {
		_, err = s.put(ctx, tieredKey, bytes.NewReader(nil), 0, bucket.PutOptions{})
	}
	return err
}

// TrimState is described by tier.TrimState.
type TrimState struct {
	AccountedTo  int64  `json:"accountedTo"`
	DeletedBelow int64  `json:"deletedBelow,omitempty"`
	Trimmer      string `json:"trimmer,omitempty"`
	TrimmedAt    int64  `json:"trimmedAt,omitempty"`
}

// trims is trims/<topic>/<topic id>/<partition>.json.
type trims struct {
	Sequence int64 `json:"sequence"`
	TrimState
}

func (s *Store) trims(id ID) document[trims] {
	key := fmt.Sprintf("trims/%s/%s/%d.json", id.Topic, id.TopicID, id.Partition)
	return document[trims]{store: s, key: key, decode: manifest.Unseal[trims]}
}

// TrimState is zero for a partition that has none.
func (s *Store) TrimState(ctx context.Context, id ID) (TrimState, error) {
	if err := id.Check(); err != nil {
		return TrimState{}, err
	}
	doc, err := s.trims(id).read(ctx)
	return doc.TrimState, err
}

// UpdateTrimState stores what change returns, if that differs, and returns the stored state.
func (s *Store) UpdateTrimState(ctx context.Context, id ID, change func(TrimState) TrimState) (TrimState, error) {
	if err := id.Check(); err != nil {
		return TrimState{}, err
	}
	doc, err := s.trims(id).update(ctx, func(old trims) (trims, error) {
		next := change(old.TrimState)
		if next == old.TrimState {
			return old, ErrUnchanged
		}
		return trims{old.Sequence + 1, next}, nil
	})
	return doc.TrimState, err
}

// Uploaded returns when an extent's objects were stored, by the store's clock. It fails unless
// both are there, at their sizes.
func (p Partition) Uploaded(ctx context.Context, e manifest.Extent) (at time.Time, _ error) {
	sizes := map[string]int64{p.LogKey(e.Object): e.StoredSize(), p.IndexKey(e.Object): e.IndexSize}
	for entry, err := range p.Bucket().List(ctx, p.Dir()+e.Object, bucket.ListOptions{}) {
		if err != nil {
			return at, err
		}
		if size, wanted := sizes[entry.Key]; wanted && size == entry.Size {
			delete(sizes, entry.Key)
			if entry.Key == p.LogKey(e.Object) {
				at = entry.ModTime
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(sizes)) {
		return at, Damaged(key, errors.New("it is missing, or has another size than was archived"))
	}
	return at, nil
}
