package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.yaml.in/yaml/v3"
	"gopkg.in/ini.v1"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

const deployDir = "../../deploy"

// runDeployTool runs a program that "make tools" installs, and returns its stdout.
func runDeployTool(t *testing.T, name string, args ...string) []byte {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short leaves out tests that need .tools/bin/%s", name)
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(testenv.Root(t), ".tools/bin", name), args...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v (has make tools run?)\n%s%s", name, args, err, out, &stderr)
	}
	return out
}

// deployment is how a file in deploy/ starts tierlog.
type deployment struct {
	args, env []string
	files     map[string]string // contents, by the path at which tierlog sees them
	grace     time.Duration     // from SIGTERM to SIGKILL
}

// check gives the deployment to the real parser, and returns the command without running it.
func (d deployment) check(t *testing.T) *cobra.Command {
	t.Helper()
	args := slices.Clone(d.args)
	for i, arg := range args {
		if name, ok := strings.CutPrefix(arg, "--config="); ok {
			if d.files[name] == "" {
				t.Fatalf("nothing provides %s", name)
			}
			local := filepath.Join(t.TempDir(), path.Base(name))
			writeFile(t, local, d.files[name])
			args[i] = "--config=" + local
		}
	}
	a := &app{stdout: io.Discard, stderr: io.Discard}
	root := newRoot(a, d.env)
	cmd, _, err := root.Find(args)
	must(t, err)
	cmd.RunE = func(*cobra.Command, []string) error { return nil }
	root.SetArgs(args)
	if err := root.ExecuteContext(t.Context()); err != nil || a.settings == nil {
		t.Fatalf("%q is not accepted: %v", d.args, err)
	}
	_, err = config.ParseLocation(cmd.Flag("archive").Value.String())
	must(t, err)
	switch cmd.Name() {
	case "prune":
		if job, err := prune.NewSidecarJob(a.settings, topicpattern.Filter{}); err != nil || job == nil {
			t.Errorf("no prune rules: %v", err)
		}
	case "serve":
		host, _, err := net.SplitHostPort(cmd.Flag("listen").Value.String())
		must(t, err)
		guarded := cmd.Flag("users").Value.String() != "" || cmd.Flag("allow-unauthenticated").Value.String() == "true"
		if host != "127.0.0.1" && (!guarded || cmd.Flag("advertise").Value.String() == "") {
			t.Error("beyond loopback, a gateway needs --advertise, and --users or --allow-unauthenticated")
		}
	case "proxy":
		if cmd.Flag("bootstrap-server").Value.String() == "" {
			t.Error("a proxy needs --bootstrap-server")
		}
		proxyPorts(t, cmd)
		fallthrough
	case "sidecar":
		drain, err := time.ParseDuration(cmd.Flag("drain-timeout").Value.String())
		must(t, err)
		if d.grace <= drain {
			t.Errorf("killed after %v, but the drain may take %v", d.grace, drain)
		}
	}
	return cmd
}

// proxyPorts returns the ports at which clients reach a parsed proxy: the bootstrap port, and then each broker's.
func proxyPorts(t *testing.T, cmd *cobra.Command, brokers ...int) []int {
	t.Helper()
	c := proxyCommand{listen: cmd.Flag("listen").Value.String(), advertise: cmd.Flag("advertise").Value.String()}
	settings, err := c.ports()
	must(t, err)
	bootstrap := settings.Bootstrap + settings.AdvertisedShift
	ports := []int{bootstrap}
	for _, id := range brokers {
		ports = append(ports, bootstrap+1+id)
	}
	return ports
}

func TestDeployComposeStartsASidecarOnAReadOnlyMountAndServersOnLoopback(t *testing.T) {
	var project struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			Grace       time.Duration `yaml:"stop_grace_period"`
			Volumes     []struct {
				ReadOnly bool `yaml:"read_only"`
			}
			Ports []struct {
				Host      string `yaml:"host_ip"`
				Target    int
				Published string
			}
		}
	}
	must(t, yaml.Unmarshal(runDeployTool(t, "docker-compose", "-f", deployDir+"/compose/compose.yaml", "config"), &project))
	for _, name := range []string{"tierlog", "gateway", "proxy"} {
		service := project.Services[name]
		d := deployment{args: service.Command, grace: service.Grace}
		for name, value := range service.Environment {
			d.env = append(d.env, name+"="+value)
		}
		cmd := d.check(t)
		published := map[int]string{}
		for _, port := range service.Ports {
			published[port.Target] = port.Published
			if port.Host != "127.0.0.1" {
				t.Errorf("%s opens a port on %q, with no authentication", name, port.Host)
			}
		}
		if name == "proxy" {
			broker, err := strconv.Atoi(project.Services["kafka"].Environment["KAFKA_NODE_ID"])
			must(t, err)
			for _, port := range proxyPorts(t, cmd, broker) {
				if published[port] != strconv.Itoa(port) {
					t.Errorf("the proxy's port %d is published as %q", port, published[port])
				}
			}
		}
	}
	if volumes := project.Services["tierlog"].Volumes; len(volumes) != 1 || !volumes[0].ReadOnly {
		t.Errorf("volumes %+v, want the broker's, read-only", volumes)
	}
}

type kubeContainer struct {
	Name, Image   string
	Args          []string
	Env           []struct{ Name, Value string }
	RestartPolicy string `yaml:"restartPolicy"`
	Resources     struct{ Limits struct{ Memory string } }
	Mounts        []struct {
		Name     string
		Path     string `yaml:"mountPath"`
		ReadOnly bool   `yaml:"readOnly"`
	} `yaml:"volumeMounts"`
}

type kubePod struct {
	Containers   []kubeContainer
	Init         []kubeContainer `yaml:"initContainers"`
	ServiceLinks *bool           `yaml:"enableServiceLinks"`
	GraceSeconds int             `yaml:"terminationGracePeriodSeconds"`
	Security     struct {
		FSGroup int `yaml:"fsGroup"`
	} `yaml:"securityContext"`
	Volumes []struct {
		Name   string
		Secret struct {
			Mode int `yaml:"defaultMode"`
		}
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Claim     struct {
			Name string `yaml:"claimName"`
		} `yaml:"persistentVolumeClaim"`
	}
}

type kubeObject struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Ports    []struct{ Port int }
		Template struct{ Spec kubePod }
		Job      struct {
			Spec struct{ Template struct{ Spec kubePod } }
		} `yaml:"jobTemplate"`
	}
}

// kustomize builds a directory that holds one workload.
func kustomize(t *testing.T, dir string) (kind string, pod kubePod, configMaps map[string]map[string]string, servicePorts []int) {
	configMaps = map[string]map[string]string{}
	for decoder := yaml.NewDecoder(bytes.NewReader(runDeployTool(t, "kustomize", "build", dir))); ; {
		var object kubeObject
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return kind, pod, configMaps, servicePorts
		}
		must(t, err)
		switch object.Kind {
		case "ConfigMap":
			configMaps[object.Metadata.Name] = object.Data
		case "Service":
			for _, port := range object.Spec.Ports {
				servicePorts = append(servicePorts, port.Port)
			}
		case "CronJob":
			kind, pod = object.Kind, object.Spec.Job.Spec.Template.Spec
		case "StatefulSet", "Deployment":
			kind, pod = object.Kind, object.Spec.Template.Spec
		}
	}
}

func TestDeployKustomizationsStartTierlogOnReadOnlyMounts(t *testing.T) {
	for _, dir := range glob(t, deployDir, "kubernetes", "*") {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			kind, pod, configMaps, servicePorts := kustomize(t, dir)
			if pod.ServiceLinks == nil || *pod.ServiceLinks {
				t.Error("enableServiceLinks must be false: the pod needs no Service's variables")
			}
			containers := pod.Containers
			if kind == "StatefulSet" {
				containers = pod.Init
			}
			i := slices.IndexFunc(containers, func(c kubeContainer) bool { return path.Base(c.Image) == "tierlog" })
			if i < 0 || (kind == "StatefulSet" && containers[i].RestartPolicy != "Always") {
				t.Fatal("tierlog must run, and in a broker's pod as a native sidecar")
			}
			d := deployment{args: containers[i].Args, files: map[string]string{}, grace: time.Duration(pod.GraceSeconds) * time.Second}
			for _, v := range containers[i].Env {
				d.env = append(d.env, v.Name+"="+v.Value)
			}
			for _, mount := range containers[i].Mounts {
				if !mount.ReadOnly {
					t.Errorf("%s is writable", mount.Path)
				}
				for _, volume := range pod.Volumes {
					if volume.Name == mount.Name {
						for name, content := range configMaps[volume.ConfigMap.Name] {
							d.files[path.Join(mount.Path, name)] = content
						}
					}
				}
			}
			if cmd := d.check(t); cmd.Name() == "proxy" {
				// These are the brokers of kubernetes/sidecar.
				if want := proxyPorts(t, cmd, 0, 1, 2); !slices.Equal(servicePorts, want) {
					t.Errorf("the Service has ports %d, want %d", servicePorts, want)
				}
				checkProxyMemoryLimit(t, cmd, containers[i].Resources.Limits.Memory)
			}
		})
	}
}

func TestDeployMountsAKeyringThatOnlyThePodsGroupCanRead(t *testing.T) {
	_, pod, _, _ := kustomize(t, deployDir+"/kubernetes/encrypted-gateway")
	modes := map[string]int{}
	for _, volume := range pod.Volumes {
		modes[volume.Name] = volume.Secret.Mode
	}
	container := pod.Containers[0]
	for _, v := range container.Env {
		for _, mount := range container.Mounts {
			if v.Name == "TIERLOG_KEYRING" && path.Dir(v.Value) == mount.Path && modes[mount.Name] == 0o440 && pod.Security.FSGroup != 0 {
				return
			}
		}
	}
	t.Errorf("the pod is %+v", pod)
}

// Strimzi calls a JBOD volume data-<id>, and its claim data-<id>-<pod>. Node n keeps its logs there in kafka-log<n>.
func TestDeployStrimziReadsTheBrokersJBODVolume(t *testing.T) {
	_, pod, _, _ := kustomize(t, deployDir+"/kubernetes/strimzi")
	claims := map[string]string{}
	for _, volume := range pod.Volumes {
		claims[volume.Name] = volume.Claim.Name
	}
	container := pod.Containers[0]
	for _, mount := range container.Mounts {
		if claims[mount.Name] == "data-0-my-cluster-broker-0" && slices.Contains(container.Args, "--log-dir="+mount.Path+"/kafka-log0") {
			return
		}
	}
	t.Errorf("%q reads no mount of the broker's claim: the mounts are %+v, and the claims %q", container.Args, container.Mounts, claims)
}

// checkProxyMemoryLimit compares a limit such as 480Mi with what the manual says that a proxy may use.
func checkProxyMemoryLimit(t *testing.T, cmd *cobra.Command, limit string) {
	t.Helper()
	var allowed, budget int64
	must(t, setting.Size(&allowed).Set(limit+"B"))
	must(t, setting.Size(&budget).Set(cmd.Flag("memory-bytes").Value.String()))
	connections, err := strconv.ParseInt(cmd.Flag("max-connections").Value.String(), 10, 64)
	must(t, err)
	if need := budget + 64<<20 + connections*(40<<10); allowed < need {
		t.Errorf("the memory limit is %s, but the proxy may use %d MiB", limit, need>>20)
	}
}

func TestDeploySystemdServicesStartTierlog(t *testing.T) {
	for _, file := range glob(t, deployDir, "systemd", "*.service") {
		t.Run(filepath.Base(file), func(t *testing.T) {
			unit, err := ini.ShadowLoad(file)
			must(t, err)
			service := unit.Section("Service")
			deployment{
				args:  strings.Fields(service.Key("ExecStart").String())[1:],
				env:   strings.Fields(strings.Join(service.Key("Environment").ValueWithShadows(), " ")),
				files: map[string]string{"/etc/tierlog/tierlog.yaml": readFile(t, deployDir, "systemd/tierlog.yaml")},
				grace: time.Duration(service.Key("TimeoutStopSec").MustInt(90)) * time.Second,
			}.check(t)
		})
	}
}

func TestDeployAlertsFireAsTheirCasesSay(t *testing.T) {
	runDeployTool(t, "promtool", "test", "rules", deployDir+"/prometheus/alerts_test.yml")
}

func TestDeployAlertsEachHaveACaseAndAnEntryInTheManual(t *testing.T) {
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, deployDir, "prometheus/alerts.yml"), -1)
	if len(alerts) == 0 {
		t.Fatal("no alerts")
	}
	for _, alert := range alerts {
		if !strings.Contains(readFile(t, deployDir, "prometheus/alerts_test.yml"), "alertname: "+alert[1]+"\n") {
			t.Errorf("%s has no test", alert[1])
		}
		if !strings.Contains(readFile(t, "../../docs/operations.md"), "`"+alert[1]+"`") {
			t.Errorf("docs/operations.md lacks %s", alert[1])
		}
	}
}

func TestDeployDashboardQueriesAreValid(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(readFile(t, deployDir, "grafana/dashboard.json")), &dashboard))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: panel\n    expr: '" + strings.ReplaceAll(target.Expr, "$__rate_interval", "1m") + "'\n"
		}
	}
	file := filepath.Join(t.TempDir(), "rules.yml")
	writeFile(t, file, rules)
	if out := runDeployTool(t, "promtool", "check", "rules", file); bytes.Contains(out, []byte(" 0 rules")) {
		t.Error("the dashboard has no queries")
	}
}

func TestDeployFilesAndTheManualNameOnlyMetricsThatExist(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tierlog.prom")
	newSite(t).offload(exit.Done, "--metrics-textfile "+file)
	// Two metrics have series only while a deleted replica lacks records.
	registry := metrics.New()
	afterDeletion := registry.NewOffload()
	afterDeletion.Observe(tier.OffloadReport{DeletedReplicas: []tier.DeletedReplica{{To: 1}}}, nil)
	afterDeletion.ObserveCluster("id", 1) // and this one only once a cluster has answered
	afterDeletion.ExpectSnapshots()
	// These two have series only for a tiered topic.
	afterDeletion.Tiering.SetOverdue(map[tier.PartitionID]int64{{Topic: "orders"}: 1})
	afterDeletion.Tiering.SetFaults([]string{"orders"})
	registry.NewProxy(func() int64 { return 0 })
	must(t, afterDeletion.WriteTextfile(file+".deleted"))
	exported := map[string]bool{}
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (tierlog_\w+)`).FindAllStringSubmatch(readFile(t, file)+readFile(t, file+".deleted"), -1) {
		exported[match[1]] = true
	}
	names := regexp.MustCompile(`tierlog_\w+`)
	manual := readFile(t, "../../docs/operations.md")
	for _, text := range []string{manual, readFile(t, deployDir, "prometheus/alerts.yml"), readFile(t, deployDir, "grafana/dashboard.json")} {
		for _, name := range names.FindAllString(text, -1) {
			if !exported[name] {
				t.Errorf("no metric is called %s", name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(exported)) {
		if !strings.Contains(manual, name) {
			t.Errorf("docs/operations.md lacks %s", name)
		}
	}
}

// startDeployedGateway runs serve until stop is called, and returns its addresses.
func startDeployedGateway(t *testing.T, args ...string) (kafka, metrics string, stop func()) {
	t.Helper()
	kafka, metrics = testenv.FreeAddr(t), testenv.FreeAddr(t)
	root := newRoot(&app{stdout: io.Discard, stderr: t.Output()}, nil)
	root.SetArgs(append([]string{"serve", "--listen", kafka, "--metrics-listen", metrics}, args...))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := root.ExecuteContext(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	testenv.Eventually(t, func() error {
		conn, err := net.DialTimeout("tcp", metrics, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return kafka, metrics, stop
}

func TestDeployManualNamesEachMetricOfTheGateway(t *testing.T) {
	testenv.LimitWaits(t, 30*time.Second)
	_, addr, _ := startDeployedGateway(t, "--archive", t.TempDir())
	reply, err := (&http.Client{Timeout: 30 * time.Second}).Get("http://" + addr + "/metrics")
	must(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	must(t, err)
	names := func(text string) []string {
		return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`tierlog_gateway_\w+`).FindAllString(text, -1))))
	}
	if got, want := names(readFile(t, "../../docs/serve.md")), names(string(body)); len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("docs/serve.md names %q, and the gateway exports %q", got, want)
	}
}

// commitAtGateway has a gateway take offset 7 of the topic's first partition, for a group of the same name.
func commitAtGateway(t *testing.T, topic string, args ...string) {
	t.Helper()
	addr, _, stop := startDeployedGateway(t, args...)
	defer stop()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(addr))
	must(t, err)
	defer admin.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 7, -1)
	must(t, admin.CommitAllOffsets(ctx, topic, offsets))
}

// writeTieringState tries to change a topic's policy, as tier does, and a partition's trim state, as
// sidecars and proxies do. Reading the policies must succeed.
func writeTieringState(t *testing.T, topic string, args ...string) (policyErr, trimErr error) {
	t.Helper()
	a := &app{stdout: io.Discard, stderr: t.Output()}
	var flags archiveFlags
	cmd := &cobra.Command{Use: "write-tiering-state", RunE: func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		archive, err := flags.openExisting(ctx, a)
		if err != nil {
			return err
		}
		defer archive.Close()
		id := tier.PartitionID{Topic: topic, TopicID: "dGllcmxvZy1leGFtcGxlIQ"}
		policyErr = archive.UpdateTieringPolicies(ctx, func(policies map[string]tier.TieringPolicy) {
			policies[topic] = tier.TieringPolicy{TopicID: id.TopicID, LocalRetentionMs: policies[topic].LocalRetentionMs + 1000}
		})
		_, trimErr = archive.UpdateTrimState(ctx, id, func(s *tier.TrimState) { s.AccountedTo++ })
		_, err = archive.TieringPolicies(ctx)
		return err
	}}
	flags.registerWriter(cmd.Flags())
	root := newRoot(a, nil)
	root.AddCommand(cmd)
	root.SetArgs(append([]string{cmd.Name()}, args...))
	must(t, root.ExecuteContext(t.Context()))
	return policyErr, trimErr
}

func TestDeployPoliciesAllowEachRoleItsWorkAndNoMore(t *testing.T) {
	server := testenv.StartMinIO(t)
	ctx, configDir := t.Context(), t.TempDir()
	must(t, server.Client.MakeBucket(ctx, "backups", minio.MakeBucketOptions{}))
	for _, pair := range server.Env() {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	mc := func(args ...string) { runDeployTool(t, "mc", append([]string{"--config-dir", configDir}, args...)...) }
	mc("alias", "set", "test", server.Endpoint, server.AccessKey, server.SecretKey)
	for _, role := range []string{"reader", "writer", "pruner", "gateway", "proxy", "bench"} {
		mc("admin", "policy", "create", "test", role, deployDir+"/iam/"+role+".json")
		mc("admin", "user", "add", "test", role, server.SecretKey)
		mc("admin", "policy", "attach", "test", role, "--user", role)
	}
	stored := func() (keys []string) {
		for object := range server.Client.ListObjectsIter(ctx, "backups", minio.ListObjectsOptions{Recursive: true}) {
			must(t, object.Err)
			keys = append(keys, object.Key)
		}
		return keys
	}
	withSuffix := func(suffix string) []string {
		return slices.DeleteFunc(stored(), func(key string) bool { return !strings.HasSuffix(key, suffix) })
	}

	for _, sdk := range []string{"aws", "minio"} {
		as := func(role string, args ...string) result {
			t.Setenv("AWS_ACCESS_KEY_ID", role)
			return tierlog(t, exit.Done, append(args, "--archive=s3://backups/kafka", "--s3-client="+sdk)...)
		}
		// Large enough to go up in parts.
		logDir, records := t.TempDir(), strings.Repeat(strings.Repeat("x", 9999)+"\n", 1100)
		tierlogReading(t, strings.NewReader(records), exit.Done, "produce", "--log-dir", logDir, "--topic", sdk)
		tierlogReading(t, strings.NewReader(`{"key":"YQ=="}`+"\n"), exit.Done, "produce", "--log-dir", logDir, "--topic", sdk, "--format=json")
		as("writer", "offload", "--log-dir", logDir, "--max-lag=0s", "--s3-part-size=5MiB", "--adopt")
		if keys := stored(); slices.ContainsFunc(keys, regexp.MustCompile(`/probe/|\.upload$`).MatchString) {
			t.Errorf("the writer could not clean up: %q", keys)
		}
		if as("reader", "consume", "--topic", sdk).stdout != records+"\n" {
			t.Error("the reader got other records")
		}
		as("reader", "verify", "--deep")

		// The reader's gateway takes a commit too, but can only keep it in memory.
		for _, role := range []string{"reader", "gateway"} {
			t.Setenv("AWS_ACCESS_KEY_ID", role)
			before := len(stored())
			commitAtGateway(t, sdk, "--archive=s3://backups/kafka", "--s3-client="+sdk)
			if added, want := len(stored())-before, map[string]int{"gateway": 1}[role]; added != want {
				t.Errorf("a commit as %s added %d objects, want %d: %q", role, added, want, stored())
			}
		}
		if got := as("reader", "export-offsets", "--group", sdk).stdout; got != sdk+",0,7\n" {
			t.Errorf("the exported offsets are %q", got)
		}

		for _, may := range []struct {
			role                string
			setPolicy, noteTrim bool
		}{{"reader", false, false}, {"gateway", false, false}, {"proxy", false, true}, {"writer", true, true}, {"pruner", true, true}} {
			t.Setenv("AWS_ACCESS_KEY_ID", may.role)
			policyErr, trimErr := writeTieringState(t, sdk, "--archive=s3://backups/kafka", "--s3-client="+sdk)
			if (policyErr == nil) != may.setPolicy || (trimErr == nil) != may.noteTrim {
				t.Errorf("want %+v, but writing a policy gave %v, and a trim %v", may, policyErr, trimErr)
			}
		}
		if keys := stored(); slices.ContainsFunc(keys, regexp.MustCompile(`/probe/`).MatchString) {
			t.Errorf("probes were left: %q", keys)
		}

		before := stored()
		as("bench", "bench", "--size=4MiB", "--rounds=1").prints("cold scan")
		if after := stored(); !slices.Equal(after, before) {
			t.Errorf("bench left %q", after)
		}

		data := withSuffix(".log")[0]
		for _, role := range []string{"reader", "writer", "gateway", "proxy", "bench"} {
			client, err := minio.New(server.Client.EndpointURL().Host, &minio.Options{Creds: credentials.NewStaticV4(role, server.SecretKey, ""), Region: "us-east-1"})
			must(t, err)
			_, putErr := client.PutObject(ctx, "backups", map[string]string{"reader": data, "writer": "outside", "gateway": data, "proxy": data, "bench": data}[role], strings.NewReader("x"), 1, minio.PutObjectOptions{})
			for _, err := range []error{putErr, client.RemoveObject(ctx, "backups", data, minio.RemoveObjectOptions{})} {
				if minio.ToErrorResponse(err).Code != "AccessDenied" {
					t.Errorf("the %s was not refused: %v", role, err)
				}
			}
		}

		// A repair keeps a damaged object under replaced/, and erase must delete that too.
		kept := "kafka/replaced/" + strings.TrimPrefix(data, "kafka/") + ".1"
		_, err := server.Client.PutObject(ctx, "backups", kept, strings.NewReader("damaged"), 7, minio.PutObjectOptions{})
		must(t, err)
		as("pruner", "upgrade")
		as("pruner", "repack", "--topic", sdk, "--archive-compression=zstd").prints("Rewrote ")
		as("pruner", "erase", "--topic", sdk, "--key=a").prints("Erased 1 record ")
		if keys := stored(); slices.Contains(keys, data) || slices.Contains(keys, kept) {
			t.Errorf("repack and erase left old objects: %q", keys)
		}

		as("pruner", "prune", "--topic", sdk, "--partition=0", "--before-offset=1101")
		if left := withSuffix(".log"); len(left) > 0 {
			t.Fatalf("the pruner left %q", left)
		}
	}
}
