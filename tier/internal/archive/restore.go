package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// PlanKind is what a plan's name begins with.
type PlanKind string

// The plans of restore records have names of their own, since a release that
// does not know them would commit group offsets without translating them.
const (
	DataPlan    PlanKind = ""
	RecordsPlan PlanKind = "records-"
)

// restorePlan is restores/<kind><topic id>.json.
type restorePlan struct {
	Plan json.RawMessage `json:"plan"`
}

func (s *Store) restorePlan(kind PlanKind, topicID string) (document[restorePlan], error) {
	err := ID{Topic: "restore", TopicID: topicID}.Check()
	return document[restorePlan]{store: s, key: "restores/" + string(kind) + topicID + ".json", decode: manifest.Unseal[restorePlan]}, err
}

// RestorePlan returns the plan for the topic with that id, or nil.
func (s *Store) RestorePlan(ctx context.Context, kind PlanKind, topicID string) (json.RawMessage, error) {
	d, err := s.restorePlan(kind, topicID)
	if err != nil {
		return nil, err
	}
	doc, err := d.read(ctx)
	return doc.Plan, err
}

// FixRestorePlan stores plan unless there is one, and returns the stored one.
func (s *Store) FixRestorePlan(ctx context.Context, kind PlanKind, topicID string, plan json.RawMessage) (json.RawMessage, error) {
	d, err := s.restorePlan(kind, topicID)
	if err != nil {
		return nil, err
	}
	doc, err := d.update(ctx, func(old restorePlan) (restorePlan, error) {
		if old.Plan != nil {
			return old, ErrUnchanged
		}
		return restorePlan{Plan: plan}, nil
	})
	return doc.Plan, err
}

// restoreProgress is restores/progress-<topic id>.json.
type restoreProgress struct {
	Progress json.RawMessage `json:"progress"`
}

func (s *Store) restoreProgress(topicID string) (document[restoreProgress], error) {
	err := ID{Topic: "restore", TopicID: topicID}.Check()
	return document[restoreProgress]{store: s, key: "restores/progress-" + topicID + ".json", decode: manifest.Unseal[restoreProgress]}, err
}

// RestoreProgress returns how far the restore into the topic with that id has come, or nil.
func (s *Store) RestoreProgress(ctx context.Context, topicID string) (json.RawMessage, error) {
	d, err := s.restoreProgress(topicID)
	if err != nil {
		return nil, err
	}
	doc, err := d.read(ctx)
	return doc.Progress, err
}

// UpdateRestoreProgress stores what change makes of that progress, if it differs.
func (s *Store) UpdateRestoreProgress(ctx context.Context, topicID string, change func(json.RawMessage) (json.RawMessage, error)) error {
	d, err := s.restoreProgress(topicID)
	if err != nil {
		return err
	}
	_, err = d.update(ctx, func(old restoreProgress) (restoreProgress, error) {
		progress, err := change(old.Progress)
		if err == nil && bytes.Equal(progress, old.Progress) {
			err = ErrUnchanged
		}
		return restoreProgress{Progress: progress}, err
	})
	return err
}

// skippedRestores is restores/skipped-<cluster id in hex>.json.
type skippedRestores struct {
	// Topics has the reason for each topic, by name.
	Topics map[string]string `json:"topics"`
}

func (s *Store) skippedRestores(clusterID string) document[skippedRestores] {
	key := fmt.Sprintf("restores/skipped-%x.json", clusterID)
	return document[skippedRestores]{store: s, key: key, decode: manifest.Unseal[skippedRestores]}
}

// SkippedRestores returns the topics that a restore to that cluster left out, with the reasons.
func (s *Store) SkippedRestores(ctx context.Context, clusterID string) (map[string]string, error) {
	doc, err := s.skippedRestores(clusterID).read(ctx)
	return doc.Topics, err
}

// UpdateSkippedRestores calls change on those reasons, and stores them if they changed.
func (s *Store) UpdateSkippedRestores(ctx context.Context, clusterID string, change func(reasons map[string]string)) error {
	_, err := s.skippedRestores(clusterID).update(ctx, func(old skippedRestores) (skippedRestores, error) {
		reasons := map[string]string{}
		maps.Copy(reasons, old.Topics)
		change(reasons)
		if maps.Equal(reasons, old.Topics) {
			return old, ErrUnchanged
		}
		return skippedRestores{Topics: reasons}, nil
	})
	return err
}

// restoredRetention is restores/retention-<topic id>.json.
type restoredRetention struct {
	PutBack bool `json:"putBack"`
}

func (s *Store) restoredRetention(topicID string) (document[restoredRetention], error) {
	err := ID{Topic: "restore", TopicID: topicID}.Check()
	return document[restoredRetention]{store: s, key: "restores/retention-" + topicID + ".json", decode: manifest.Unseal[restoredRetention]}, err
}

// RetentionRestored reports whether MarkRetentionRestored was called for the topic with that id.
func (s *Store) RetentionRestored(ctx context.Context, topicID string) (bool, error) {
	d, err := s.restoredRetention(topicID)
	if err != nil {
		return false, err
	}
	doc, err := d.read(ctx)
	return doc.PutBack, err
}

// MarkRetentionRestored records that a restore has put that topic's retention back.
func (s *Store) MarkRetentionRestored(ctx context.Context, topicID string) error {
	d, err := s.restoredRetention(topicID)
	if err != nil {
		return err
	}
	_, err = d.update(ctx, func(old restoredRetention) (restoredRetention, error) {
		if old.PutBack {
			return old, ErrUnchanged
		}
		return restoredRetention{PutBack: true}, nil
	})
	return err
}
