// Takes a picture in any way that the browser offers, and shows what the server makes of it.

const $ = (selector) => document.querySelector(selector);
const WHOLE = { left: 0, top: 0, right: 1, bottom: 1 };
const SMALLEST_DRAG = 16; // In pixels of the screen. Less is a slip.

let file; // The picture, which only the browser keeps.
let crops; // Each is in shares of the whole picture. The last is in force.
let request; // A newer one ends it, so that a late answer never replaces a newer picture's.

function notify(text) {
  $("#notice").textContent = text;
  $("#notice").hidden = !text;
}

async function solve(newFile, newCrops = [WHOLE]) {
  request?.abort();
  const { signal } = (request = new AbortController());
  notify("");
  document.body.classList.add("busy");
  try {
    // The address is relative, so that it holds behind a notebook's proxy.
    const response = await fetch(`answer?${new URLSearchParams(newCrops.at(-1))}`, {
      method: "POST",
      headers: { "File-Name": encodeURIComponent(newFile.name) },
      body: newFile.slice(0, Number($("#file").dataset.mostBytes) + 1), // Enough to be refused.
      signal,
    });
    if (!response.ok) throw new Error(response.statusText);
    $("#result").innerHTML = await response.text();
    [file, crops] = [newFile, newCrops];
    if ($("#picture")) offerCropping($("#picture"));
    if ($("#result").getBoundingClientRect().top < 0) $("main").scrollIntoView();
  } catch {
    if (signal.aborted) return;
    $("#result").replaceChildren();
    notify(`No answer came for ${newFile.name}. Is it a file, and is scl-jax still running?`);
  }
  document.body.classList.remove("busy");
}

// A mouse can drag a box at any time. A finger scrolls the page, until Crop is pressed.
function offerCropping(picture) {
  const box = $("#box");
  let start;

  function shares(event) {
    const { left, top, width, height } = picture.getBoundingClientRect();
    const inside = (share) => Math.min(Math.max(share, 0), 1);
    return { x: inside((event.clientX - left) / width), y: inside((event.clientY - top) / height) };
  }

  function draggedTo(event) {
    const end = shares(event);
    const [left, right] = [Math.min(start.x, end.x), Math.max(start.x, end.x)];
    const [top, bottom] = [Math.min(start.y, end.y), Math.max(start.y, end.y)];
    return { left, top, right, bottom };
  }

  function cancel() {
    start = null;
    box.hidden = true;
  }

  $("#undo").hidden = crops.length === 1;
  $("#undo").onclick = () => solve(file, crops.slice(0, -1));
  $("#crop").onclick = () => {
    $("#crop").ariaPressed = picture.classList.toggle("cropping");
    picture.scrollIntoView({ block: "nearest" });
  };
  picture.onpointerdown = (event) => {
    const mayCrop = event.pointerType === "mouse" || picture.classList.contains("cropping");
    if (!mayCrop || !event.isPrimary || event.button !== 0) return cancel();
    start = shares(event);
    picture.setPointerCapture(event.pointerId);
  };
  picture.onpointermove = (event) => {
    if (!start) return;
    const { left, top, right, bottom } = draggedTo(event);
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((x) => `${100 * x}%`).join(" ");
    box.hidden = false;
  };
  picture.onpointercancel = cancel;
  picture.onpointerup = (event) => {
    if (!start || Math.min(box.offsetWidth, box.offsetHeight) < SMALLEST_DRAG) return cancel();
    solve(file, [...crops, within(crops.at(-1), draggedTo(event))]);
    start = null;
  };
}

function within(outer, inner) {
  const x = (share) => (1 - share) * outer.left + share * outer.right;
  const y = (share) => (1 - share) * outer.top + share * outer.bottom;
  return { left: x(inner.left), top: y(inner.top), right: x(inner.right), bottom: y(inner.bottom) };
}

function take(files) {
  if (files.length === 0) return notify("That is no picture. Copy the picture itself, or save it.");
  solve(files[0]);
  if (files.length > 1) notify(`Of ${files.length} files, only the first is answered.`);
}

for (const input of [$("#file"), $("#photo")]) {
  input.onchange = () => {
    if (input.files.length) take(input.files);
    input.value = ""; // The same file may be chosen again.
  };
}
$("#choose").onclick = () => $("#file").click();

document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  take(event.dataTransfer.files);
};

document.onpaste = (event) => take(event.clipboardData.files);
$("#paste").onclick = async () => {
  try {
    const items = (await navigator.clipboard.read()).filter((x) => x.types.includes("image/png"));
    const blobs = await Promise.all(items.map((item) => item.getType("image/png")));
    take(blobs.map((blob) => new File([blob], "image.png")));
  } catch {
    notify("The browser does not let this button read the clipboard. Press Ctrl-V or ⌘-V.");
  }
};

for (const example of document.querySelectorAll(".example")) {
  example.onclick = () => {
    const png = atob(example.querySelector("img").src.split(",")[1]);
    solve(new File([Uint8Array.from(png, (x) => x.charCodeAt(0))], example.innerText.trim()));
  };
}

const video = $("video");
$("#photograph").onclick = async () => {
  if (matchMedia("(pointer: coarse)").matches) return $("#photo").click(); // A phone's own camera.
  try {
    const wanted = { facingMode: "environment", width: 1920 };
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: wanted });
    await video.play();
    $("#camera").showModal();
  } catch {
    notify("There is no camera, or the browser does not allow it.");
  }
};
$("#shutter").onclick = () => {
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
  canvas.getContext("2d").drawImage(video, 0, 0);
  canvas.toBlob((blob) => solve(new File([blob], "photo.jpg")), "image/jpeg", 0.95);
};
$("#camera").onclose = () => video.srcObject.getTracks().forEach((track) => track.stop());
