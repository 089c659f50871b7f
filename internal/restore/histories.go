package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// ErrHistoryUndecided matches the error for a topic with several histories, when it is not clear which is meant.
var ErrHistoryUndecided = errors.New("choose one with --topic-id")

// HistorySummary describes one of the histories of a topic that was deleted and created again.
type HistorySummary struct {
	TopicID   string    `json:"topicId"`
	FirstSeen time.Time `json:"firstSeen"`
	Records   int64     `json:"records"`
	Bytes     int64     `json:"bytes"`
	// The timestamps are record.NoTimestamp if it has none.
	MinTimestamp int64 `json:"minTimestamp"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	// Unreadable says why the figures are not known, if so.
	Unreadable string `json:"unreadable,omitempty"`
}

func (h HistorySummary) String() string {
	firstSeen := "first archived " + h.FirstSeen.Format(time.RFC3339)
	if h.Unreadable != "" {
		return fmt.Sprintf("%s (%s; its size is unknown: %s)", h.TopicID, firstSeen, h.Unreadable)
	}
	dates := ""
	if h.MinTimestamp >= 0 {
		dates = fmt.Sprintf(", dated %s to %s", human.Timestamp(h.MinTimestamp), human.Timestamp(h.MaxTimestamp))
	}
	return fmt.Sprintf("%s (%s, %s%s, %s)", h.TopicID, human.Count(h.Records, "record"), human.Size(h.Bytes), dates, firstSeen)
}

func listHistories(histories []HistorySummary) string {
	texts := make([]string, len(histories))
	for i, h := range histories {
		texts[i] = h.String()
	}
	return strings.Join(texts, ", ")
}

// summarizeHistories returns nothing for a topic that has only one.
func summarizeHistories(ctx context.Context, archive *tier.Archive, topic tier.Topic) ([]HistorySummary, error) {
	if len(topic.Histories) == 1 {
		return nil, nil
	}
	var summaries []HistorySummary
	for _, history := range topic.Histories {
		sources, err := mapParallel(ctx, history.Partitions, func(ctx context.Context, n int32) (*source, error) {
			return openCurrent(ctx, archive, tier.PartitionID{Topic: topic.Name, TopicID: history.TopicID, Partition: n})
		})
		sum := HistorySummary{TopicID: history.TopicID, FirstSeen: history.FirstSeen, MinTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp}
		if concernsOneTopic(err) {
			sum.Unreadable = err.Error()
		} else if err != nil {
			return nil, err
		}
		for _, s := range sources {
			sum.Records += s.info.Records
			sum.Bytes += s.info.Bytes
			sum.MinTimestamp, sum.MaxTimestamp = record.EarlierTimestamp(sum.MinTimestamp, s.info.MinTimestamp), max(sum.MaxTimestamp, s.info.MaxTimestamp)
		}
		summaries = append(summaries, sum)
	}
	return summaries, nil
}

// chooseHistory returns the id of the history to restore. The current one may be a
// nearly empty topic that a producer auto-created after the deletion, so it is not
// the default if another may have more records.
func chooseHistory(topic, current string, histories []HistorySummary, choice Choice) (string, error) {
	if choice.TopicID != "" || len(histories) == 0 {
		return choice.TopicID, nil
	}
	candidates := histories
	if choice.UntilTime != nil {
		begun := slices.DeleteFunc(slices.Clone(histories), func(h HistorySummary) bool { return !h.mayPrecede(*choice.UntilTime) })
		if len(begun) == 1 {
			return begun[0].TopicID, nil
		}
		if len(begun) > 1 {
			candidates = begun
		}
	}
	i := slices.IndexFunc(candidates, func(h HistorySummary) bool { return h.TopicID == current })
	if i < 0 {
		return "", topicErrorf("topic %q has several histories: %s; %w", topic, listHistories(histories), ErrHistoryUndecided)
	}
	if slices.ContainsFunc(candidates, func(h HistorySummary) bool {
		return h.TopicID != current && (h.Unreadable != "" || h.Records > candidates[i].Records)
	}) {
		return "", topicErrorf("topic %q was deleted and created again, and its current history, %s, may not be the largest of %s; %w",
			topic, current, listHistories(histories), ErrHistoryUndecided)
	}
	return current, nil
}

// mayPrecede reports whether the history may have begun before a time.
func (h HistorySummary) mayPrecede(millis int64) bool {
	undated := h.Unreadable != "" || h.Records > 0 && h.MinTimestamp < 0
	return undated || h.FirstSeen.UnixMilli() < millis || h.MinTimestamp >= 0 && h.MinTimestamp < millis
}

// historyWarnings list the histories that the plan leaves in the archive.
func (p *Plan) historyWarnings() (lines warnings) {
	if i := slices.IndexFunc(p.Histories, func(h HistorySummary) bool { return h.TopicID == p.TopicID }); i >= 0 {
		others := slices.Delete(slices.Clone(p.Histories), i, i+1)
		lines.add("%s is restored from history %s; --topic-id chooses another: %s", p.Topic, p.Histories[i], listHistories(others))
	}
	return lines
}
