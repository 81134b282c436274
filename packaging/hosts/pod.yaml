# The least for full isolation in a pod. For --isolation landlock, the restricted Pod Security
# Standard will do as it is: drop hostUsers and procMount, and set both profiles to RuntimeDefault.
apiVersion: v1
kind: Pod
metadata:
  name: safe-cli
spec:
  # An unmasked /proc needs this.
  hostUsers: false
  containers:
    - name: job
      image: your-image
      command: [safe-cli, doctor]
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        procMount: Unmasked
        # The output of packaging/hosts/seccomp, in the kubelet's seccomp directory.
        seccompProfile: {type: Localhost, localhostProfile: safe-cli.json}
        # The runtime's own profile refuses every mount.
        appArmorProfile: {type: Unconfined}
