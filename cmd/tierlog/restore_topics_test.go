package main

import (
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/restore"
)

func TestRestoreRefusesWrongSettingsBeforeItAsksTheCluster(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "")
	for args, words := range map[string]string{
		"topics --as copy":                                      "exactly one topic",
		"topics --from-offset 0":                                "exactly one topic",
		"topics --topic-id abc":                                 "exactly one topic",
		"topics --as a/b":                                       "--as",
		"topics --as __consumer_offsets":                        "Kafka's own",
		"topics --from-offset 5 --until-offset 5":               "below",
		"topics --from-time 2025-02-01 --until-time 2025-01-01": "before",
		"topics --resume-beyond 9000000000000000000":            "--resume-beyond",
		"topics --reassignment-file f":                          "--on-broker",
		"topics --replication-factor 0":                         "--replication-factor",
		"groups --keep-retention --apply-retention":             "--keep-retention",
	} {
		s.run(exit.Usage, "restore "+args+" --bootstrap-server 127.0.0.1:1").says(words)
	}
	s.run(exit.Usage, "restore topics").says("--bootstrap-server")
	s.run(exit.Usage, "restore groups").says("--bootstrap-server")
	s.run(exit.Failed, "restore topics --topics nothing --bootstrap-server 127.0.0.1:1").says("leave no topic")
	tierlog(t, exit.Usage, "restore").says("topics, data or groups")
}

func TestAChoiceOfZeroIsStillAChoice(t *testing.T) {
	var c restoreChoice
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	c.register(flags)
	if c.given() != "" {
		t.Error("a choice is given without any flag")
	}
	must(t, flags.Parse(strings.Fields("--resume-beyond 0 --until-offset 0 --from-time 1970-01-02")))
	got, err := c.choice()
	want := restore.Choice{ResumeBeyond: new(int64), UntilOffset: new(int64), FromTime: new(int64(86_400_000))}
	must(t, err)
	if !reflect.DeepEqual(got, want) || c.given() == "" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAShellReadsTheNextCommandBackUnchanged(t *testing.T) {
	var f restoreFlags
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.archive.registerWriter(flags)
	f.register(flags)
	must(t, flags.Parse([]string{"--archive", "it's $HOME/a b", "--topics", `a\.b|c.*`, "--dry-run", "--s3-sse-kms-key-id", "key"}))
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+f.nextCommand("data", "--log-dir", "~")).Output()
	want := "tierlog\nrestore\ndata\n--archive\nit's $HOME/a b\n--topics\na\\.b|c.*\n--log-dir\n~\n"
	must(t, err)
	if string(out) != want {
		t.Errorf("the shell read %q, want %q", out, want)
	}
}
