package setting

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

type values struct {
	Topic, From, Until string
	Dirs               []string
	DryRun             bool
	Bytes              int64
}

// load runs the command "read" of a program that also has "prune". It works in
// a new directory, where the file is c.yaml.
func load(t *testing.T, file, args string, env ...string) (v values, s *Settings, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if file != "" {
		if err := os.WriteFile("c.yaml", []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		env = append(env, "TIERLOG_CONFIG=c.yaml")
	}
	read := &cobra.Command{Use: "read", RunE: func(cmd *cobra.Command, _ []string) (err error) {
		s, err = Load(cmd, env, "rules")
		return err
	}}
	read.Flags().StringVar(&v.Topic, "topic", "", "")
	read.Flags().StringVar(&v.From, "from", "", "")
	read.Flags().StringVar(&v.Until, "until", "", "")
	read.Flags().StringArrayVar(&v.Dirs, "log-dir", nil, "")
	read.Flags().BoolVar(&v.DryRun, "dry-run", false, "")
	read.Flags().Var(Size(&v.Bytes), "cache-bytes", "")
	Exclusive(read, "from", "until")
	prune := &cobra.Command{Use: "prune"}
	prune.Flags().Var(Size(new(int64)), "max-bytes", "")

	root := &cobra.Command{Use: "tierlog", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(read, prune)
	Install(root)
	root.SetArgs(strings.Fields("read " + args))
	err = root.Execute()
	return v, s, err
}

func TestSettingsComeFromTheStrongestSource(t *testing.T) {
	const file = "topic: file\nlog-dir: [a, b]\n"
	for name, c := range map[string]struct {
		file, args, env string
		want            values
	}{
		"file":                    {file, "", "", values{Topic: "file", Dirs: []string{"a", "b"}}},
		"environment beats file":  {file, "", "TIERLOG_TOPIC=env TIERLOG_LOG_DIR=c", values{Topic: "env", Dirs: []string{"c"}}},
		"flag beats both":         {file, "--topic flag --log-dir d", "TIERLOG_TOPIC=env TIERLOG_LOG_DIR=c", values{Topic: "flag", Dirs: []string{"d"}}},
		"false flag beats true":   {"dry-run: true", "--dry-run=false", "", values{}},
		"empty is absent":         {"topic: file\ncache-bytes:\n", "", "TIERLOG_TOPIC=", values{Topic: "file"}},
		"flag displaces a rival":  {"from: 1", "--until 2", "", values{Until: "2"}},
		"other commands' keys":    {"max-bytes: 1GB\nrules: [{topic: a}]", "", "TIERLOG_MAX_BYTES=1", values{}},
		"CRLF and BOM":            {"\ufeff---\r\n# note\r\ntopic: a \r\n\r\ndry-run: Yes\r\nlog-dir:\r\n  - x\r\n", "", "", values{Topic: "a", DryRun: true, Dirs: []string{"x"}}},
		"an installer's variable": {"", "", "TIERLOG_VERSION=1.2.3", values{}},
		"only comments":           {"# nothing\n", "", "", values{}},
		"text stays text":         {"log-dir: [007, 1e3, 0x10, 1.10, 2024-03-01, True, 'null']", "", "", values{Dirs: []string{"007", "1e3", "0x10", "1.10", "2024-03-01", "True", "null"}}},
		"aliases":                 {"topic: &t 007\nfrom: *t", "", "", values{Topic: "007", From: "007"}},
		"variables of Kubernetes": {"", "", "TIERLOG_PORT=tcp://x TIERLOG_PORT_80_TCP=x TIERLOG_SERVICE_HOST=x TIERLOG_GW_SERVICE_HOST=x TIERLOG_GW_PORT=x", values{}},
	} {
		t.Run(name, func(t *testing.T) {
			if got, _, err := load(t, c.file, c.args, strings.Fields(c.env)...); err != nil || !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %+v, %v; want %+v", got, err, c.want)
			}
		})
	}
}

func TestAWrongSettingIsNamedWithItsSource(t *testing.T) {
	for _, c := range []struct{ file, args, env, want string }{
		{"", "--logdir x", "", `unknown flag --logdir for "tierlog read": did you mean --log-dir?`},
		{"", "--key x", "", `unknown flag --key for "tierlog read": see --help`},
		{"", "--topic-name x", "", "did you mean --topic?"},
		{"colour: red", "", "", `unknown key "colour": the keys are the names of flags`},
		{"", "", "TIERLOG_COLOUR=red", "TIERLOG_COLOUR: unset it"},
		{"", "-dry-run", "", "did you mean --dry-run?"},
		{"", "--cache-bytes big", "", `--cache-bytes: "big" is not valid`},
		{"", "--from 1 --until 2", "", "--from and --until cannot be used together"},
		{"", "--config absent.yaml", "", "--config absent.yaml: no such file"},
		{"", "", "TIERLOG_LOGDIRS=x", "TIERLOG_LOGDIRS: did you mean TIERLOG_LOG_DIR?"},
		{"", "", "TIERLOG_DRY_RUN=maybe", `TIERLOG_DRY_RUN: "maybe" is not valid: use true or false`},
		{"topic: a\nLog_Dir: x", "", "", `c.yaml:2: unknown key "Log_Dir": did you mean log-dir?`},
		{"max-bytes: big", "", "", `c.yaml:1: max-bytes: "big" is not valid`},
		{"topic: [a, b]", "", "", "c.yaml:1: topic takes one value"},
		{"topic: {a: b}", "", "", "c.yaml:1: topic takes plain text"},
		{"topic: a\ntopic: b", "", "", "already defined"},
		{"topic: null", "", "", "line 1: null may mean"},
		{"topic: !a", "", "", "line 1: YAML takes !a for a tag"},
		{"topic: *-log", "", "", "begins with * or [ in quotes"},
		{"log-dir:\n\t- a", "", "", "a tab"},
		{"topic:\u00a0a\nfrom: 1", "", "", "a no-break space"},
		{"topic=a", "", "", "line 1: expected lines such as"},
		{"topic: a\n---\ndry-run: true", "", "", "second YAML document"},
		{"config: other.yaml", "", "", "cannot include"},
	} {
		if _, _, err := load(t, c.file, c.args, c.env); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestASectionKeepsItsTextAndRefusesUnknownKeys(t *testing.T) {
	type rule struct {
		OlderThan string `yaml:"older-than"`
	}
	_, s, err := load(t, "rules:\n  app.logs: {older-than: 7d}\n  007: {older-than: 0}\n", "")
	if err != nil {
		t.Fatal(err)
	}
	var rules map[string]rule
	if err := s.Section("rules", &rules); err != nil || !reflect.DeepEqual(rules, map[string]rule{"app.logs": {"7d"}, "007": {"0"}}) {
		t.Errorf("got %v, %v", rules, err)
	}
	_, s, err = load(t, "rules:\n  a: {older: 7d}\n", "")
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Section("rules", &rules); err == nil || !strings.Contains(err.Error(), "c.yaml:1: rules") || !strings.Contains(err.Error(), "older") {
		t.Errorf("an unknown key gives %v", err)
	}
}

func TestOnlyANearNameIsSuggested(t *testing.T) {
	flags := []string{"help", "json", "s3-sse-kms-key-id", "s3-endpoint", "bootstrap-server", "log-dir", "topic"}
	for typed, want := range map[string]string{
		"key": "", "id": "", "hex": "",
		"endpoint": "s3-endpoint", "boot": "bootstrap-server", "dir": "log-dir", "tpoic": "topic", "jsno": "json",
	} {
		if got := strings.Trim(strings.TrimPrefix(Suggest(typed, flags, "", ""), "did you mean "), "?"); got != want {
			t.Errorf("for %s: got %q, want %q", typed, got, want)
		}
	}
}
