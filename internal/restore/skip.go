package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// Skipped is a chosen topic that is not restored. The others go on without it.
type Skipped struct {
	// Topic is the name that it would have been restored under.
	Topic  string `json:"topic"`
	Reason string `json:"reason"`
	// Err is nil if an earlier step skipped it.
	Err error `json:"-"`
}

func skip(topic string, err error) Skipped {
	return Skipped{Topic: topic, Reason: err.Error(), Err: err}
}

// topicError is an error that concerns only one topic, which is then skipped.
type topicError struct{ error }

func (e topicError) Unwrap() error { return e.error }

func topicErrorf(format string, args ...any) error { return topicError{fmt.Errorf(format, args...)} }

// concernsOneTopic reports whether other topics may succeed in spite of err. An
// outage or a full disk would fail them all in turn, so it ends the step instead.
func concernsOneTopic(err error) bool {
	_, refused := errors.AsType[topicError](err)
	_, refusedByKafka := errors.AsType[*kerr.Error](err)
	_, gap := errors.AsType[*record.GapError](err)
	causes := []error{record.ErrCorrupt, record.ErrOutOfRange, tier.ErrNotArchived, tier.ErrNewerFormat, bucket.ErrDenied}
	return refused || refusedByKafka || gap || slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// skippedEarlier returns the topics that restore topics skipped on a cluster, if
// they match and none of the plans is for them.
func (s Plans) skippedEarlier(ctx context.Context, clusterID string, matches func(topic string) bool, plans []*Plan) ([]Skipped, error) {
	reasons, err := s.Archive.SkippedRestores(ctx, clusterID)
	if err != nil {
		return nil, fmt.Errorf("reading which topics restore topics skipped: %w", err)
	}
	for _, plan := range plans {
		delete(reasons, plan.Name)
	}
	var skipped []Skipped
	for _, name := range slices.Sorted(maps.Keys(reasons)) {
		if matches(name) {
			skipped = append(skipped, Skipped{Topic: name, Reason: "restore topics skipped it: " + reasons[name]})
		}
	}
	return skipped, nil
}

// saveSkipped stores, for the later steps, which chosen topics have no plan. One
// that is about to get its plan is listed too, in case this step is interrupted.
func (s Plans) saveSkipped(ctx context.Context, clusterID string, topics *Topics) error {
	return s.Archive.UpdateSkippedRestores(ctx, clusterID, func(reasons map[string]string) {
		for _, r := range topics.Reports {
			if r.planStored {
				delete(reasons, r.Plan.Topic) // it may have been skipped before --as gave it another name
				delete(reasons, r.Plan.Name)
			} else {
				reasons[r.Plan.Name] = "it did not finish; run it again"
			}
		}
		for _, skipped := range topics.Skipped {
			reasons[skipped.Topic] = skipped.Reason
		}
	})
}
