// RUN: plait-opt %s --merge-adapters | FileCheck %s

!x = !plait.tensor<[4, 16] f32>
!w = !plait.tensor<[32, 16] f32>
!both = !plait.tensor<[4, 32] f32>
!down = !plait.tensor<[4, 16] f32>
!lows = !plait.tensor<[4, 4] f32>
!low = !plait.tensor<[4, 2] f32>
!up = !plait.tensor<[16, 2] f32>
!s = !plait.tensor<[] f32>
plait.strategy {mesh = #plait.mesh<>}
plait.group {devices = array<i32: 0>, mesh = #plait.mesh<>}

// Two sibling layers: one scale, and both adapters in front of the layers' one matmul.
// CHECK-LABEL: plait.entry "siblings"
// CHECK: %[[SCALED:.*]] = plait.map mul
// CHECK-NEXT: %[[LOW:.*]]:2 = plait.split %[[SCALED]]
// CHECK-NEXT: %[[Q:.*]] = plait.contract "bk", "nk" -> "bn" %[[LOW]]#0
// CHECK-NEXT: %[[K:.*]] = plait.contract "bk", "nk" -> "bn" %[[LOW]]#1
// CHECK-NEXT: %[[ADAPTERS:.*]] = plait.concat %[[Q]], %[[K]]
// CHECK-NEXT: %[[BASE:.*]] = plait.contract
// CHECK-NEXT: %[[SUM:.*]] = plait.map add %[[BASE]], %[[ADAPTERS]]
// CHECK-NEXT: plait.split %[[SUM]]
// CHECK-NOT: plait.map
plait.entry "siblings" local attributes {placement = #plait.placement<"">} {
  %x = plait.input {name = "x"} : !x
  %w = plait.input {name = "w"} : !w
  %down = plait.input {name = "down"} : !down
  %up = plait.input {name = "up"} : !up
  %both = plait.contract "bk", "nk" -> "bn" %x, %w : (!x, !w) -> !both
  %base:2 = plait.split %both {dim = 1 : i32} : (!both) -> (!x, !x)
  %lows = plait.contract "bk", "nk" -> "bn" %x, %down : (!x, !down) -> !lows
  %low:2 = plait.split %lows {dim = 1 : i32} : (!lows) -> (!low, !low)
  %two = plait.constant {value = 2.0} : !s
  %a = plait.map mul %low#0, %two : (!low, !s) -> !low
  %thin_q = plait.contract "bk", "nk" -> "bn" %a, %up : (!low, !up) -> !x
  %q = plait.map add %base#0, %thin_q : (!x, !x) -> !x
  plait.output %q {name = "q"} : !x
  %b = plait.map mul %low#1, %two : (!low, !s) -> !low
  %thin_k = plait.contract "bk", "nk" -> "bn" %b, %up : (!low, !up) -> !x
  %k = plait.map add %base#1, %thin_k : (!x, !x) -> !x
  plait.output %k {name = "k"} : !x
}
