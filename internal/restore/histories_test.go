package restore

import (
	"cmp"
	"errors"
	"testing"
	"time"
)

func TestAHistoryIsTakenUnaskedOnlyIfNoOtherMayBeLarger(t *testing.T) {
	history := func(id string, records, begins int64) HistorySummary {
		return HistorySummary{TopicID: id, Records: records, MinTimestamp: begins, MaxTimestamp: begins + 10, FirstSeen: time.UnixMilli(begins + 20)}
	}
	large, small, later := history("large", 5000, 100), history("small", 3, 200), history("later", 5000, 300)
	unreadable := HistorySummary{TopicID: "unreadable", Unreadable: "damaged"}
	until := func(millis int64) Choice { return Choice{UntilTime: &millis} }
	for name, c := range map[string]struct {
		current   string
		histories []HistorySummary
		choice    Choice
		want      string
	}{
		"a larger one":            {"small", []HistorySummary{large, small}, Choice{}, "undecided"},
		"none is larger":          {"later", []HistorySummary{large, small, later}, Choice{}, "later"},
		"none is current":         {"", []HistorySummary{large, later}, Choice{}, "undecided"},
		"one of unknown size":     {"large", []HistorySummary{unreadable, large}, Choice{}, "undecided"},
		"by id":                   {"small", []HistorySummary{large, small}, Choice{TopicID: "small"}, "small"},
		"only one had begun":      {"small", []HistorySummary{large, small}, until(150), "large"},
		"both had begun":          {"small", []HistorySummary{large, small}, until(250), "undecided"},
		"neither had begun":       {"small", []HistorySummary{large, small}, until(50), "undecided"},
		"the larger began later":  {"later", []HistorySummary{small, later}, until(250), "small"},
		"the current began later": {"later", []HistorySummary{large, small, later}, until(250), "undecided"},
	} {
		got, err := chooseHistory("t", c.current, c.histories, c.choice)
		if cmp.Or(got, "undecided") != c.want || errors.Is(err, ErrHistoryUndecided) != (got == "") {
			t.Errorf("%s: got %q and %v, want %s", name, got, err, c.want)
		}
	}
}
