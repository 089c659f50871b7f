package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
)

func TestEveryErrorAboutDamagePointsToRepairWhichMendsIt(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	want := s.run(exit.Done, "consume -t orders").stdout
	for _, pattern := range []string{"tierlog.json", "topics/orders/topic.json", "topics/orders/*/0/manifest.json", "topics/orders/*/0/*.idx"} {
		for _, harm := range []func(string){func(path string) { must(t, os.Remove(path)) }, func(path string) { flipByte(t, path, 20) }} {
			path := glob(t, s.archive, pattern)[0]
			harm(path)
			if r := s.run(exit.Corrupt, "consume -t orders"); !strings.Contains(r.stderr, "run tierlog repair") {
				t.Errorf("%s: consume says %q", pattern, r.stderr)
			}
			s.run(exit.Corrupt, "verify").prints("Run tierlog repair")
			planned, _, _ := strings.Cut(s.run(exit.Done, "repair --dry-run").prints("nothing was changed").stdout, "Would repair")
			s.run(exit.Corrupt, "verify")
			s.run(exit.Done, "repair").prints(planned, "Repaired ")
			s.run(exit.Done, "consume -t orders").printsExactly(want)
		}
	}
	s.run(exit.Done, "repair --deep").prints("Nothing needs repair.").saysNothing()
}

func TestRepairReportsAMissingLogAsAGapUntilABrokerFillsIt(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	want := s.run(exit.Done, "consume -t orders").stdout
	lost := glob(t, s.archive, "topics/orders/*/0/*.log")[1]
	must(t, os.Remove(lost))
	s.run(exit.Partial, "repair").prints(filepath.Base(lost), "it is missing").says("orders-0: gap", "--log-dir", "--allow-gaps")
	s.run(exit.Done, "repair").says("orders-0: gap")
	s.run(exit.Partial, "consume -t orders")
	s.run(exit.Done, "restore data --allow-gaps --log-dir "+filepath.Join(t.TempDir(), "restored")).prints("Restored 3 partitions")

	var report tier.RepairReport
	must(t, json.Unmarshal([]byte(s.run(exit.Done, "repair --json --log-dir "+s.broker).stdout), &report))
	if p := report.Partitions[0]; len(p.Filled) != 1 || len(p.Gaps) > 0 {
		t.Errorf("got %#v", p)
	}
	s.run(exit.Done, "consume -t orders").printsExactly(want)
}

func TestRepairPutsBackWhatAnOlderManifestHides(t *testing.T) {
	r := newRolledBack(t)
	tierlog(t, exit.Done, "repair", "--archive", r.archive).prints("lacks records", "replaced/").says("orders-0: offsets 3-4 are unconfirmed")
	tierlog(t, exit.Done, "consume", "-t", "orders", "--archive", r.archive).printsExactly("a\nb\nc\nd\ne\n").saysNothing()
}

func TestRepairOfAMistypedPlaceFailsAndCreatesNothing(t *testing.T) {
	s := newSite(t)
	s.run(exit.Failed, "repair").says("no archive found")
	if _, err := os.Stat(s.archive); err == nil {
		t.Error("it made the directory")
	}
	s.offload(exit.Done, "--topics orders")
	s.run(exit.Failed, "repair --topic order").says(`"order"`)
}

func TestRepairArchivesALostStartOnlyWhenAsked(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	want := s.run(exit.Done, "consume -t orders").stdout
	for _, pattern := range []string{"*.log", "*.idx", "manifest.json"} {
		must(t, os.Remove(glob(t, s.archive, "topics/orders/*/0", pattern)[0]))
	}
	s.run(exit.Done, "repair").says("orders-0: it is unknown whether the offsets below")
	s.run(exit.Partial, "repair --log-dir "+s.broker).says("orders-0: the broker has offsets 0-", "--fill-start")
	s.run(exit.Usage, "repair --fill-start").says("needs --log-dir")
	s.run(exit.Done, "repair --fill-start --log-dir "+s.broker).saysNothing()
	s.run(exit.Done, "consume -t orders").printsExactly(want)
}
