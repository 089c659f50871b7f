package bench

import (
	"context"
	"encoding/json"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

func TestTheBestBaselineIsRacedAfreshInAlternatingOrder(t *testing.T) {
	var order string
	scripted := func(name string, values ...float64) Contender {
		return Contender{name, func(context.Context) (Side, error) {
			side := Side{Value: values[0]}
			order, values = order+name, values[1:]
			return side, nil
		}}
	}
	baselines := []Contender{scripted("a", 5), scripted("b", 99, 10, 40, 20), scripted("c", 7)}
	row, err := Meter{Rounds: 3}.Compare(t.Context(), "work", scripted("T", 9, 10, 30), baselines)
	if err != nil {
		t.Fatal(err)
	}
	if order != "abc"+"Tb"+"bT"+"Tb" {
		t.Errorf("the order was %s", order)
	}
	// The ratio of the medians would be 0.5.
	if row.Ratio != 0.9 || !slices.Equal(row.Ratios, []float64{0.9, 0.25, 1.5}) || row.Tierlog.Value != 10 || row.Baseline.Value != 20 || row.Baseline.Setting != "b" {
		t.Errorf("%+v", row)
	}
}

func TestTheWorkloadIsJSONInNearlyFullBatches(t *testing.T) {
	w, err := NewWorkload()
	if err != nil {
		t.Fatal(err)
	}
	records := w.Records
	for _, batch := range w.Batches {
		if len(batch) > 16<<10 || len(batch) < 14<<10 {
			t.Fatalf("a batch has %d bytes", len(batch))
		}
		for r, err := range record.Batch(batch).Records() {
			if err != nil || !json.Valid(r.Value) || len(r.Value) < 250 || len(r.Value) > 900 || !slices.Equal(r.Value, records[0].Value) {
				t.Fatalf("%d bytes, %s: %v", len(r.Value), r.Value, err)
			}
			records = records[1:]
		}
	}
	if len(records) > 0 {
		t.Errorf("%d records are in no batch", len(records))
	}
}
