package main

import (
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/exit"
)

func TestADeletionRefusesAnEmptyChoiceOfTopicsFromAnySource(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit", "logs")
	const rules = "prune-rules: [{topics: .*, older-than: 30d}]\n"
	for _, c := range []struct{ env, file, origin string }{
		{"", "topics: []", ":2: topics"},
		{"", "topics:", ":2: topics"},
		{"", `topics: [" "]`, ":2: topics"},
		{"", "topic:", ":2: topic"},
		{"", `topic-id: ""`, ":2: topic-id"},
		{"TIERLOG_TOPIC=", "", "TIERLOG_TOPIC"},
		{"TIERLOG_TOPIC_ID=", "", "TIERLOG_TOPIC_ID"},
		{"TIERLOG_TOPICS=", "topics: .*", "TIERLOG_TOPICS"},
	} {
		file := " --config " + s.configFile(rules+c.file)
		s.run(exit.Usage, c.env+" prune"+file).says(c.origin + " is empty")
		s.run(exit.Done, c.env+" ls"+file).prints("audit", "logs")
		s.run(exit.Usage, c.env+" sidecar --metrics-listen off --log-dir "+s.broker+file).says(c.origin + " is empty")
	}
	s.run(exit.Usage, "TIERLOG_PARTITION= prune -t logs --older-than 30d").says("TIERLOG_PARTITION is empty")
	s.run(exit.Usage, "prune --older-than 30d --config=").says("--config is empty")
	s.run(exit.Usage, "TIERLOG_CONFIG= prune --older-than 30d").says("TIERLOG_CONFIG is empty")
	s.run(exit.Done, "prune --config=")
	s.keeps("audit logs")

	s.sidecarUntilLogged(`"msg":"started"`, "--config", s.configFile("topics: []"))
	s.run(exit.Done, "prune --topics logs --config "+s.configFile(rules+"topics: []\nexclude: []"))
	s.keeps("audit")
}

func TestPruneSkipsWhatAnOverriddenSettingWouldKeep(t *testing.T) {
	original := newSiteOfOldTopics(t, "audit", "logs", "payments")
	const rules = "\nprune-rules: [{topics: .*, older-than: 30d}]"
	for _, c := range []struct {
		file, args  string
		status      exit.Status
		kept, words string
	}{
		{"exclude: audit", "prune --older-than 30d --exclude payments", exit.Partial, "audit payments", ":1: exclude leaves it out, but --exclude overrides"},
		{"exclude: audit" + rules, "TIERLOG_EXCLUDE=payments prune", exit.Partial, "audit payments", "but TIERLOG_EXCLUDE overrides"},
		{rules, "TIERLOG_EXCLUDE=audit prune --exclude payments", exit.Partial, "audit payments", "TIERLOG_EXCLUDE leaves it out"},
		{"exclude: aud*" + rules, "prune --exclude payments", exit.Partial, "audit payments", `topic "audit" is skipped`},
		{"topics: logs" + rules, "prune --topics logs|audit", exit.Partial, "audit payments", ":1: topics leaves it out, but --topics overrides"},
		{"exclude: audit" + rules, "TIERLOG_TOPIC=audit prune", exit.Partial, "audit logs payments", "but TIERLOG_TOPIC overrides"},
		{"exclude: '*audit'" + rules, "prune --exclude payments", exit.Usage, "audit logs payments", ":1: exclude"},
		{"prune-rules: [{topics: audit}]", "prune --older-than 30d", exit.Partial, "audit", `topic "audit" is skipped: prune rule 1 protects it`},
		{"prune-rules: [{topics: audit}]\ntopic: audit", "prune --max-bytes 1", exit.Partial, "audit logs payments", "prune rule 1 protects it"},
		{"prune-rules: [{topics: aud*}]", "prune --older-than 30d", exit.Partial, "audit", "than the limit given as a flag, but 'aud*'"},
		{rules + "\nexclude: audit", "prune --exclude payments --exclude audit", exit.Done, "audit payments", ""},
		{"topics: logs|audit" + rules, "prune --topics logs", exit.Done, "audit payments", ""},
		{"exclude: audit", "prune --exclude payments", exit.Done, "audit logs payments", ""},

		// A flag replaces a rule's limit, and --topic says that its topic is meant.
		{"prune-rules: [{topics: audit, older-than: 365d}]", "prune --older-than 30d", exit.Done, "", "replaces prune-rules, which would keep more of audit, logs, payments\n"},
		{"prune-rules: [{topics: audit}]", "prune --older-than 30d -t audit", exit.Done, "logs payments", "replaces prune-rules, which would keep more of audit\n"},
		{"exclude: audit" + rules, "prune -t audit", exit.Done, "logs payments", ":1: exclude, which leaves out audit"},
	} {
		t.Run(c.args, func(t *testing.T) {
			s := original.withCopyOfArchive(t)
			if r := s.run(c.status, c.args+" --config "+s.configFile(c.file)); !strings.Contains(r.stderr, c.words) || c.words == "" && r.stderr != "" {
				t.Errorf("stderr is %q, want %q", r.stderr, c.words)
			}
			s.keeps(c.kept)
		})
	}
}

func TestTheSidecarSkipsWhatTheFileExcludesThoughAFlagOverridesIt(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit", "logs", "payments")
	file := s.configFile("exclude: audit\nprune-rules: [{topics: .*, older-than: 30d}]")
	s.sidecarUntilLogged(`"msg":"prune failed","error":"topic \"audit\" is skipped`, "--config", file, "--exclude", "payments")
	s.keeps("audit payments")
}

func TestPruneDoubtsARuleThatEarlierRulesLeaveNoTopic(t *testing.T) {
	s := newSiteOfOldTopics(t, "logs-app", "logs-audit")
	const logs = "prune-rules:\n- {topics: logs-.*, older-than: 90d}\n"
	s.run(exit.Done, "prune --dry-run --config "+s.configFile(logs+"- {topics: .*-audit, older-than: 1d}")).prints("from 2 partitions")
	s.run(exit.Done, "prune --dry-run --config "+s.configFile(logs+"- {topics: .*, older-than: 3650d}")).prints("from 2 partitions")

	prune := "prune --config " + s.configFile(logs+"- {topics: .*-audit, older-than: 3650d}")
	s.run(exit.Partial, prune).says(`topic "logs-audit" is skipped: prune rule 2 would keep more of it, but applies to no topic`)
	s.keeps("logs-audit")

	s.produceOld("payments-audit")
	s.offload(exit.Done, "--max-lag 0s")
	s.run(exit.Done, prune).says(`topic "logs-audit" follows prune rule 1`, "rule 2")
	s.keeps("payments-audit")
}

func TestAPatternCannotBeNegated(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit")
	for _, topics := range []string{`[".*", "!audit"]`, `[.*, !audit ]`, `".*|!audit"`, `"!audit"`, "! audit"} {
		s.run(exit.Usage, "prune --config "+s.configFile("prune-rules:\n- older-than: 30d\n  topics: "+topics)).says("exclude", "no limit")
	}
	s.run(exit.Usage, "prune --older-than 30d --topics .* --topics !audit").says("exclude")
	s.keeps("audit")
}

func TestRecordsStampedInSecondsAreAsOldAsTheirUpload(t *testing.T) {
	s := newSiteOfOldTopics(t, "logs")
	s.produceStamped("seconds", time.UnixMilli(time.Now().Unix()))
	s.produceStamped("year-1971", time.Date(1971, 1, 1, 0, 0, 0, 0, time.UTC))
	s.offload(exit.Done, "--max-lag 0s")
	s.run(exit.Done, "prune --older-than 30d --json").says("seconds-0", "1970", "archived").prints(`"stampedIn1970": true`)
	s.keeps("seconds")
	s.sidecarUntilLogged("seconds-0 has records stamped in 1970", "--config", s.configFile("prune-rules: [{topics: .*, older-than: 30d}]"))
	s.keeps("seconds")
	s.run(exit.Done, "prune --older-than 1ms").says("seconds-0", "1970")
	s.keeps("")
}

func TestAnUnsetVariableOrARepeatedFlagDeletesNothing(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit", "logs")
	protects, prunes := s.configFile("prune-rules: [{topics: audit}]"), s.configFile("prune-rules: [{topics: .*, older-than: 30d}]")
	for args, words := range map[string]string{
		"prune --older-than 30d --exclude --dry-run":            "--exclude needs a value, but the flag --dry-run follows it",
		"prune --older-than 30d --exclude --topic=logs":         "the flag --topic=logs follows it",
		"prune --config " + protects + " --config " + prunes:    "--config takes one value",
		"prune --older-than 30d -t audit -t logs":               `given as "audit" and as "logs"`,
		"prune --older-than 30d -t logs -p 1 -p 0":              "--partition takes one value",
		"TIERLOG_DRY_RUN= prune --older-than 30d":               "TIERLOG_DRY_RUN is empty",
		"TIERLOG_CHECK_RETENTION= status":                       "TIERLOG_CHECK_RETENTION is empty",
		"offload --log-dir " + s.broker + " --log-dir=":         "a --log-dir is empty",
		"offload --broker-config one.conf --broker-config more": "--broker-config takes one value",
	} {
		s.run(exit.Usage, args).says(words)
	}
	for _, size := range []string{"1.5", "1000", "1024", "500000"} {
		s.run(exit.Partial, "prune -t logs --max-bytes "+size).says("max-bytes " + size + " means bytes")
	}
	s.sidecarUntilLogged("nothing is deleted", "--config", s.configFile("dry-run:\nprune-rules: [{topics: .*, older-than: 30d}]"))
	s.keeps("audit logs")
	s.run(exit.Done, "prune --older-than 30d -t logs -t logs")
	s.keeps("audit")
}
