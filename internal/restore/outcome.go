package restore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// Outcome is how one step of a restore went for the chosen topics.
type Outcome struct {
	// Skipped is never nil.
	Skipped []Skipped
	// done has the plans of the topics for which the step did its work.
	done []*Plan
	// deleted names the topics of which Kafka may have deleted restored records.
	deleted []string
}

func newOutcome(done []*Plan, skipped []Skipped) Outcome {
	return Outcome{Skipped: append([]Skipped{}, skipped...), done: done}
}

// Status is the step's exit status.
func (o Outcome) Status() exit.Status {
	skippedFor := func(cause error) bool {
		return slices.ContainsFunc(o.Skipped, func(s Skipped) bool { return errors.Is(s.Err, cause) })
	}
	switch {
	case skippedFor(record.ErrCorrupt):
		return exit.Corrupt
	case len(o.done) == 0 && !skippedFor(ErrHistoryUndecided):
		return exit.Failed
	case o.Shortfall() != "":
		return exit.Partial
	}
	return exit.Done
}

// Shortfall is a line that says why the restore is incomplete, or is empty.
func (o Outcome) Shortfall() string {
	var skipped, cutShort, leftOut []string
	for _, s := range o.Skipped {
		skipped = append(skipped, s.Topic)
	}
	for _, plan := range o.done {
		if plan.CutShort() {
			cutShort = append(cutShort, plan.Name)
		}
		if plan.LeavesOut() {
			leftOut = append(leftOut, plan.Name)
		}
	}
	reasons := ""
	list := func(reason string, topics []string) {
		if len(topics) > 0 {
			reasons += " " + reason + ": " + human.SomeOf(topics) + "."
		}
	}
	list("Skipped", skipped)
	list("Cut short by --until-time", cutShort)
	list("The archive may hold more of", leftOut)
	list("Kafka may have deleted restored records of", o.deleted)
	if reasons == "" {
		return ""
	}
	return "Not all that was chosen is restored." + reasons + "\n"
}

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
	causes := []error{record.ErrCorrupt, record.ErrOutOfRange, tier.ErrNotArchived, tier.ErrNewerFormat, tier.ErrMissingKey, bucket.ErrDenied}
	return refused || refusedByKafka || gap || slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}
