package archive

import (
	"context"
	"encoding/json"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// restorePlan is restores/<topic id>.json.
type restorePlan struct {
	Plan json.RawMessage `json:"plan"`
}

func (s *Store) restorePlan(topicID string) (document[restorePlan], error) {
	err := ID{Topic: "restore", TopicID: topicID}.Check()
	return document[restorePlan]{store: s, key: "restores/" + topicID + ".json", decode: manifest.Unseal[restorePlan]}, err
}

// RestorePlan returns the plan for the topic with that id, or nil.
func (s *Store) RestorePlan(ctx context.Context, topicID string) (json.RawMessage, error) {
	d, err := s.restorePlan(topicID)
	if err != nil {
		return nil, err
	}
	v, err := d.load(ctx, Version[restorePlan]{})
	if v.Doc == nil {
		return nil, err
	}
	return v.Doc.Plan, err
}

// FixRestorePlan stores plan unless there is one, and returns the stored one.
func (s *Store) FixRestorePlan(ctx context.Context, topicID string, plan json.RawMessage) (json.RawMessage, error) {
	d, err := s.restorePlan(topicID)
	if err != nil {
		return nil, err
	}
	doc, err := d.update(ctx, func(old restorePlan) (restorePlan, error) {
		if old.Plan != nil {
			return old, ErrUnchanged
		}
		return restorePlan{Plan: plan}, nil
	})
	if err != nil {
		return nil, err
	}
	return doc.Plan, nil
}
